// The lab's building blocks. Text enters the page only as text nodes, never as markup.

export const byId = (name) => document.getElementById(`lab-${name}`);

export const counted = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export const hex = (number, width) => number.toString(16).toUpperCase().padStart(width, "0");

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Spaces and characters without a shape get one.
export function visible(text) {
  const shapes = { " ": "␣", "\n": "↵", "\t": "⇥" };
  const shape = (one) => shapes[one] ?? `‹${hex(one.codePointAt(0), 4)}›`;
  // A joiner inside an emoji or a conjunct is left to do its work.
  return text.replace(/(?!\u200d.)[\p{Cc}\p{Cf}\p{Z}]|^\u200d/gu, shape);
}

// A token may hold part of a character. Such bytes are shown in hexadecimal.
export function spell(bytes) {
  const character = /[0-7].|[CD].[89AB].|E.(?:[89AB].){2}|F.(?:[89AB].){3}|(..)/g;
  const digits = bytes.map((byte) => hex(byte, 2)).join("");
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  const text = digits.replace(character, (found, stray, at) => {
    const own = Uint8Array.from(bytes.slice(at / 2, (at + found.length) / 2));
    return stray ? `‹${stray}›` : decoder.decode(own);
  });
  return text.replaceAll("›‹", "·");
}

// Each item is `{ text, below, mark }`, where `mark` is "new" or "lost".
export function showChips(parent, items) {
  const chips = document.createDocumentFragment();
  items.forEach(({ text, below, mark }, at) => {
    const chip = element("span", `lab-chip lab-${mark ?? `t${at % 6}`}`);
    chip.append(element(mark === "lost" ? "s" : "span", "", visible(text)));
    if (below !== undefined) chip.append(element("small", "", below));
    chips.append(chip);
  });
  parent.replaceChildren(chips);
}

// Joins a slider to the buttons on either side of it.
export function stepper(name, onChange) {
  const slider = byId(name);
  const move = (by) => () => {
    slider.valueAsNumber += by;
    onChange();
  };
  byId(`${name}-back`).addEventListener("click", move(-1));
  byId(`${name}-next`).addEventListener("click", move(1));
  slider.addEventListener("input", onChange);
  return slider;
}
