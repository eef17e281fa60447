// The three trainers side by side, at one step and on one probe.
import { STEPS, trainBpe, trainWordPiece, UNKNOWN, wordsOf } from "./merging.mjs";
import { trainUnigram } from "./unigram.mjs";
import { byId, counted, element, showChips, stepper, visible } from "./widgets.mjs";

const TRAINERS = { bpe: trainBpe, wordpiece: trainWordPiece, unigram: trainUnigram };

function candidateRow({ left, right, piece, score }, chosen) {
  const name = left ? `${visible(left)} + ${visible(right)}` : visible(piece);
  const figure = score.toLocaleString("en", { maximumSignificantDigits: 3 });
  const cells = [element("td", "", name), element("td", "", figure)];
  return element("tr", chosen ? "lab-chosen" : "", ...cells);
}

function showTrainer(name, { alphabet, learned, candidates, cut }, step) {
  // A merge takes only the best candidate, while Unigram drops all that it lists.
  const rows = candidates.map((one, at) => candidateRow(one, at === 0 || !one.left));
  const idle = element("td", "lab-hint", step ? "Nothing left to do." : "Take a step to begin.");
  byId(`${name}-step`).replaceChildren(...(rows.length ? rows : [element("tr", "", idle)]));

  const newest = candidates[0]?.piece;
  const entry = (text) => ({ text, mark: text === newest ? "new" : "plain" });
  showChips(byId(`${name}-learned`), learned.map(entry).reverse());
  const size = `${counted(alphabet.length, "symbol")} + ${counted(learned.length, "piece")}`;
  byId(`${name}-size`).textContent = size;

  const pieces = wordsOf(byId("probe").value).flatMap(cut);
  const chip = (text) => ({ text, mark: text === UNKNOWN ? "lost" : undefined });
  showChips(byId(`${name}-probe`), pieces.map(chip));
  byId(`${name}-count`).textContent = counted(pieces.length, "token");
}

// Calls `onTrained` with the finished BPE whenever the corpus has changed.
export function startWorkshop(onTrained) {
  const states = {};
  const show = () => {
    const step = slider.valueAsNumber;
    byId("train-story").textContent = `Step ${step} of ${STEPS}`;
    for (const name of Object.keys(states)) showTrainer(name, states[name][step], step);
  };
  const train = () => {
    for (const [name, trainer] of Object.entries(TRAINERS)) {
      states[name] = trainer(byId("corpus").value);
    }
    show();
    onTrained(states.bpe.at(-1));
  };
  const slider = stepper("train", show);
  slider.max = STEPS;
  byId("probe").addEventListener("input", show);
  byId("corpus").addEventListener("input", train);
  train();
}
