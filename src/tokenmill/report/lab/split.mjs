// Normalizing and pre-tokenizing by the reference's Unicode tables, not by the browser's.

// One character of each class in train/characters.py, on which all Unicode versions agree.
const STAND_INS = { 1: "À", 2: "à", 4: "あ", 8: "\u0301", 16: "٠", 64: "\u00a0", 128: "§" };

function valueAt([starts, values], character) {
  const point = character.codePointAt(0);
  let low = 0;
  let high = starts.length;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (starts[middle] <= point) low = middle;
    else high = middle;
  }
  return values[low];
}

// NFC on each stretch of the characters that `involved` marks.
export function normalize(text, involved) {
  if (!involved) return text;
  let done = "";
  let stretch = "";
  for (const character of text) {
    if (valueAt(involved, character)) {
      stretch += character;
    } else {
      done += stretch.normalize("NFC") + character;
      stretch = "";
    }
  }
  return done + stretch.normalize("NFC");
}

// The pattern sees stand-ins for all characters but those that it may name: ASCII and the long s.
export function pretokenize(text, pattern, classes) {
  const characters = [...text];
  const standIn = (one) => (one < "\x80" || one === "ſ" ? one : STAND_INS[valueAt(classes, one)]);
  const cuts = new Set([0]);
  for (const match of characters.map(standIn).join("").matchAll(new RegExp(pattern, "gu"))) {
    cuts.add(match.index).add(match.index + match[0].length);
  }
  const bounds = [...cuts.add(characters.length)];
  return bounds.slice(1).map((stop, index) => characters.slice(bounds[index], stop).join(""));
}
