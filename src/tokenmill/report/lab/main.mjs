// Starts the lab, with this run's tokenizer where the browser can imitate it.
import { Encoder } from "./encode.mjs";
import { wordsOf } from "./merging.mjs";
import { showUnits, startTokens } from "./playground.mjs";
import { byId, spell } from "./widgets.mjs";
import { startWorkshop } from "./workshop.mjs";

function startWithTokenizer(encoder) {
  const vocabulary = {
    subwords: (text) => encoder.encode(text).map((id) => spell(encoder.bytes(id))),
    knows: (word) => (encoder.whole(word) ?? encoder.whole(` ${word}`)) !== undefined,
  };
  startTokens(encoder);
  startWorkshop(() => {});
  byId("text").addEventListener("input", () => showUnits(vocabulary));
  showUnits(vocabulary);
}

// The small BPE and its corpus stand in for the vocabulary.
function startWithout(reason) {
  const vocabulary = {};
  byId("reason").textContent = reason;
  for (const part of document.querySelectorAll(".lab-with, .lab-without")) {
    part.hidden = !part.hidden;
  }
  startWorkshop(({ cut }) => {
    const words = new Set(wordsOf(byId("corpus").value));
    vocabulary.subwords = (text) => wordsOf(text).flatMap(cut);
    vocabulary.knows = (word) => words.has(word);
    showUnits(vocabulary);
  });
  byId("text").addEventListener("input", () => showUnits(vocabulary));
}

const payload = JSON.parse(byId("data").textContent);
if (payload.unsupported) startWithout(payload.unsupported);
else startWithTokenizer(new Encoder(payload));
