// Sorting and filtering the languages, copying a text, and marking the boxes that scroll.

// What else people call some languages, by the code that `Intl.Locale` makes of theirs.
const OTHER_NAMES = {
  bn: "Bengali Bangla",
  fa: "Farsi Persian Dari",
  fil: "Tagalog Filipino",
  ky: "Kirghiz",
  my: "Myanmar",
  nl: "Flemish",
  ny: "Chichewa",
  or: "Oriya",
  pa: "Panjabi",
  ps: "Pushto",
  si: "Sinhalese",
  sl: "Slovene",
  sw: "Kiswahili",
  ug: "Uighur",
  zh: "Mandarin",
};

const folded = (text) =>
  text.normalize("NFD").replace(/\p{M}/gu, "").replaceAll("_", "-").toLowerCase();

// A row's text, with its code in full (`zh-Hans-CN`) and the language's other names.
function searchable(cell) {
  const names = [cell.textContent];
  try {
    const full = new Intl.Locale(cell.dataset.code.replaceAll("_", "-")).maximize();
    names.push(full, `${full.language}-${full.region}`, OTHER_NAMES[full.language]);
    for (const reader of ["en", full.language]) {
      const known = new Intl.DisplayNames([reader], { type: "language" });
      names.push(known.of([full.language, full.script].filter(Boolean).join("-")));
    }
  } catch {
    // The corpus may label its languages in any way.
  }
  return folded(names.join(" "));
}

function sortBy(heading) {
  const table = heading.closest("table");
  const rising = heading.getAttribute("aria-sort") !== "ascending";
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
  const key = (row) => row.cells[heading.cellIndex].dataset.key;
  const order = (a, b) => (heading.cellIndex ? key(a) - key(b) : key(a).localeCompare(key(b)));
  const rows = [...table.tBodies[0].rows].sort((a, b) => (rising ? order(a, b) : order(b, a)));
  table.tBodies[0].append(...rows);
}

// A search also finds the languages that have too few groups to be shown at first.
function filter(part) {
  const query = folded(part.querySelector("[type=search]").value.trim());
  const all = part.querySelector("[type=checkbox]")?.checked;
  const rows = [...part.querySelectorAll("tbody tr")];
  for (const row of rows) {
    if (query) row.names ??= searchable(row.cells[0]);
    const matches = !query || row.names.includes(query);
    row.hidden = !matches || (row.classList.contains("thin") && !all && !query);
  }
  const shown = rows.filter((row) => !row.hidden).length;
  part.querySelector("output").textContent = `${shown} of ${rows.length} shown`;
}

for (const part of document.querySelectorAll(".translations")) {
  part.addEventListener("input", () => filter(part));
  // After Back, a browser refills the controls without an input event.
  window.addEventListener("pageshow", () => setTimeout(filter, 0, part));
  for (const button of part.querySelectorAll("thead button")) {
    button.addEventListener("click", () => sortBy(button.parentElement));
  }
}

// Unlike `navigator.clipboard`, this also works on a page that is served without TLS.
for (const button of document.querySelectorAll(".copy")) {
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
  button.addEventListener("blur", () => button.replaceChildren("Copy"));
}

function markBoxes() {
  for (const box of document.querySelectorAll("nav div, .scroll, .lab-chips")) {
    const [right, below] = [box.scrollWidth - box.clientWidth, box.scrollHeight - box.clientHeight];
    box.classList.toggle("too-wide", right > 2);
    box.classList.toggle("more-right", right - Math.abs(box.scrollLeft) > 4);
    box.classList.toggle("more-below", below - box.scrollTop > 4);
  }
}

// After any of these, a box may have another size, content or position.
for (const event of ["pageshow", "resize", "scroll", "toggle", "input", "click"]) {
  window.addEventListener(event, () => requestAnimationFrame(markBoxes), { capture: true });
}

window.addEventListener("beforeprint", () => {
  for (const part of document.querySelectorAll("details.printed")) part.open = true;
});
