// Starts the lab, with this run's tokenizer where the browser can imitate it.
import { Encoder } from "./encode.mjs";
import { smallPretokens } from "./merging.mjs";
import { showUnits, tokenView } from "./playground.mjs";
import { spell } from "./spelling.mjs";
import { byId, limitedBox } from "./widgets.mjs";
import { workshop } from "./workshop.mjs";

const { tokenizer, word } = JSON.parse(byId("data").textContent);

// The report's own definition, from results/metrics.py.
const [run, letter] = [new RegExp(word[0], "gu"), new RegExp(word[1], "u")];
const wordsOf = (text) => (text.match(run) ?? []).filter((one) => letter.test(one));

const ownVocabulary = (encoder) => ({
  words: wordsOf,
  subwords: (text) => encoder.encode(text),
  spell: (id) => spell(encoder.bytes(id)),
  knows: (one) => encoder.isWhole(` ${one}`) || encoder.isWhole(one),
});

// The small BPE and its corpus stand in for a tokenizer that the lab does not imitate.
function smallVocabulary({ corpus, cut }) {
  const known = new Set(wordsOf(corpus));
  return {
    words: wordsOf,
    subwords: (text) => smallPretokens(text).flatMap(cut),
    spell: (one) => one,
    knows: (one) => known.has(one),
  };
}

function start(encoder) {
  const [readText, train] = [limitedBox("text", 2000), workshop()];
  const showIds = encoder && tokenView(encoder);
  let trained;
  const onText = () => {
    const text = readText();
    showUnits(text, encoder ? ownVocabulary(encoder) : smallVocabulary(trained));
    showIds?.(text);
  };
  const onCorpus = () => {
    trained = train();
    onText();
  };
  byId("text").addEventListener("input", onText);
  byId("corpus").addEventListener("input", onCorpus);
  // After Back, a browser refills the boxes without an input event, as late as with this one.
  window.addEventListener("pageshow", () => setTimeout(onCorpus));
  onCorpus();
}

if (tokenizer.unsupported) {
  byId("reason").textContent = tokenizer.unsupported;
  for (const part of document.querySelectorAll(".lab-with, .lab-without")) {
    part.hidden = !part.hidden;
  }
}
start(tokenizer.unsupported ? null : new Encoder(tokenizer));
