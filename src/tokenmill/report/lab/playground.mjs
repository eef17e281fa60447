// The reader's text: its tokens, the merges that made them, and other ways to cut it.
import { replay, utf8 } from "./encode.mjs";
import { wordsOf } from "./merging.mjs";
import { byId, counted, hex, showChips, spell, stepper, visible } from "./widgets.mjs";

// Laying out thousands of chips on each keystroke would make typing lag.
const UNITS_SHOWN = 200;

function showTokens(encoder, text, ids) {
  const chips = ids.map((id) => ({ text: spell(encoder.bytes(id)), below: id }));
  const bytes = utf8(text).length;
  const figures = [counted(ids.length, "token"), counted([...text].length, "character")];
  figures.push(counted(bytes, "byte"));
  if (ids.length) figures.push(`${(bytes / ids.length).toFixed(2)} bytes a token`);
  showChips(byId("tokens"), chips);
  byId("figures").textContent = figures.join(" · ");
  byId("ids").textContent = `[${ids.join(", ")}]`;
}

function showMerge(encoder, pretokens, ranks, step) {
  const rank = ranks[step - 1] ?? -1;
  const made = pretokens.flatMap(({ merges }) => merges).find((merge) => merge.rank === rank);
  const chip = (id) => ({
    text: spell(encoder.bytes(id)),
    mark: id === made?.id ? "new" : "plain",
  });
  showChips(byId("merged"), pretokens.flatMap((one) => replay(one, rank)).map(chip));
  let story = "the text starts as bytes.";
  if (made) {
    const [left, right] = encoder.pair(rank).map((id) => visible(spell(encoder.bytes(id))));
    story = `merge ${(rank + 1).toLocaleString("en")} joins “${left}” and “${right}”.`;
  }
  byId("merge-story").textContent = `Step ${step} of ${ranks.length}: ${story}`;
}

export function startTokens(encoder) {
  let pretokens = [];
  let ranks = [];
  const onStep = () => showMerge(encoder, pretokens, ranks, slider.valueAsNumber);
  const slider = stepper("merge", onStep);
  const onText = () => {
    const text = byId("text").value;
    pretokens = encoder.trace(text);
    const used = pretokens.flatMap(({ merges }) => merges.map(({ rank }) => rank));
    ranks = [...new Set(used)].sort((a, b) => a - b);
    slider.max = ranks.length;
    const ids = pretokens.flatMap((one) => replay(one));
    showTokens(encoder, text, ids);
    onStep();
  };
  byId("text").addEventListener("input", onText);
  onText();
}

// `vocabulary` gives a text's `subwords`, and says whether it `knows` a word whole.
export function showUnits(vocabulary) {
  const text = byId("text").value;
  const word = (one) => ({ text: one, mark: vocabulary.knows(one) ? undefined : "lost" });
  const units = {
    words: wordsOf(text).map(word),
    subwords: vocabulary.subwords(text).map((one) => ({ text: one })),
    graphemes: [...new Intl.Segmenter().segment(text)].map(({ segment }) => ({ text: segment })),
    points: [...text].map((one) => ({ text: one, below: hex(one.codePointAt(0), 4) })),
    bytes: utf8(text).map((byte) => ({ text: hex(byte, 2) })),
  };
  for (const [name, items] of Object.entries(units)) {
    const rest = { text: "…", mark: "plain" };
    showChips(
      byId(name),
      items.length > UNITS_SHOWN ? [...items.slice(0, UNITS_SHOWN), rest] : items,
    );
    byId(`${name}-count`).textContent = items.length.toLocaleString("en");
  }
  const lost = units.words.filter(({ mark }) => mark).length;
  byId("lost").textContent = `${lost} of ${counted(units.words.length, "word")}`;
}
