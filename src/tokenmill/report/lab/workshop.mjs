// The three trainers side by side, at one step and on one probe.
import { STEPS, smallPretokens, trainBpe, trainWordPiece, UNKNOWN } from "./merging.mjs";
import { counted, direction } from "./spelling.mjs";
import { trainUnigram } from "./unigram.mjs";
import { byId, element, limitedBox, piece, showChips, stepper } from "./widgets.mjs";

const TRAINERS = { bpe: trainBpe, wordpiece: trainWordPiece, unigram: trainUnigram };
const ALL_JOINED = "Nothing left to join: each word is one piece.";
const IDLE = {
  bpe: ALL_JOINED,
  wordpiece: ALL_JOINED,
  unigram: `Nothing to drop. It starts from the pieces that occur twice and keeps ${STEPS}, and a short corpus has few to spare.`,
};

function candidateRow({ left, right, piece: whole, score }, chosen) {
  const name = element("span", "", ...(left ? [piece(left), " + ", piece(right)] : [piece(whole)]));
  name.dir = direction(whole) ?? "ltr";
  const figure = score.toLocaleString("en", { maximumSignificantDigits: 3 });
  const cells = [element("td", "", name), element("td", "", figure)];
  return element("tr", chosen ? "lab-chosen" : "", ...cells);
}

function showTrainer(name, { alphabet, learned, candidates, cut }, step, probe) {
  // A merge takes only the best candidate, while Unigram drops all that it lists.
  const rows = candidates.map((one, at) => candidateRow(one, at === 0 || !one.left));
  const idle = element("td", "lab-hint", step ? IDLE[name] : "Take a step to begin.");
  idle.colSpan = 2;
  byId(`${name}-step`).replaceChildren(...(rows.length ? rows : [element("tr", "", idle)]));

  const newest = candidates[0]?.piece;
  const entry = (text) => ({ text, mark: text === newest ? "new" : "plain" });
  showChips(byId(`${name}-learned`), learned.toReversed(), entry);
  const size = `${counted(alphabet.length, "symbol")} + ${counted(learned.length, "piece")}`;
  byId(`${name}-size`).textContent = size;

  const pieces = smallPretokens(probe).flatMap(cut);
  const chip = (text) => ({ text, mark: text === UNKNOWN ? "lost" : undefined });
  showChips(byId(`${name}-probe`), pieces, chip);
  byId(`${name}-count`).textContent = counted(pieces.length, "token");
}

// Returns a function that trains on the corpus box, and gives that text and the finished BPE.
export function workshop() {
  const [readCorpus, readProbe] = [limitedBox("corpus", 1000), limitedBox("probe", 200)];
  const states = {};
  byId("train").max = STEPS;
  const show = stepper("train", (step) => {
    const probe = readProbe();
    byId("train-story").textContent = `Step ${step} of ${STEPS}`;
    for (const name of Object.keys(states)) showTrainer(name, states[name][step], step, probe);
  });
  byId("probe").addEventListener("input", show);
  return () => {
    const corpus = readCorpus();
    for (const [name, trainer] of Object.entries(TRAINERS)) states[name] = trainer(corpus);
    show();
    return { corpus, cut: states.bpe.at(-1).cut };
  };
}
