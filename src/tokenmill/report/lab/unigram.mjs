// Unigram on characters: start with too many pieces and drop those that are missed least.
// Costs are whole thousandths of a bit, so that ties fall the same way in every browser.
import { countWords, STEPS, tally, UNKNOWN } from "./merging.mjs";

const LONGEST = 8;
const DROPS_A_STEP = 3;
const UNKNOWN_COST = 100_000;

// The cheapest way to spell these characters. Of equals, the one with the longer last piece.
function cheapest(characters, costs, without) {
  const best = [{ cost: 0, pieces: [] }];
  for (let stop = 1; stop <= characters.length; stop++) {
    for (let start = Math.max(0, stop - LONGEST); start < stop; start++) {
      const piece = characters.slice(start, stop).join("");
      const known = piece !== without && costs.has(piece);
      if (!known && stop - start > 1) continue;
      const cost = best[start].cost + (known ? costs.get(piece) : UNKNOWN_COST);
      if (cost < (best[stop]?.cost ?? Infinity)) {
        best[stop] = { cost, pieces: [...best[start].pieces, known ? piece : UNKNOWN] };
      }
    }
  }
  return best.at(-1);
}

// One is added to each count, so that an unused piece is dear but not impossible.
function costsOf(pieces, counts) {
  const weights = pieces.map((piece) => (counts.get(piece) ?? 0) + 1);
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  return new Map(pieces.map((one, at) => [one, Math.round(1000 * Math.log2(total / weights[at]))]));
}

function* substrings(words) {
  for (const [characters, count] of words) {
    for (let start = 0; start < characters.length; start++) {
      for (let stop = start + 1; stop <= Math.min(characters.length, start + LONGEST); stop++) {
        yield [characters.slice(start, stop).join(""), count];
      }
    }
  }
}

// The substrings that occur twice or more and cover the most text.
function seedPieces(counts) {
  const cover = (piece) => counts.get(piece) * [...piece].length;
  return [...counts.keys()]
    .filter((piece) => [...piece].length > 1 && counts.get(piece) > 1)
    .sort((a, b) => cover(b) - cover(a))
    .slice(0, STEPS * (DROPS_A_STEP + 1));
}

// How many more bits the corpus would take without each piece, and how often each is used.
function appraise(words, costs, learned) {
  const losses = new Map(learned.map((piece) => [piece, 0]));
  const uses = [];
  for (const [characters, count] of words) {
    const { cost, pieces } = cheapest(characters, costs);
    uses.push(...pieces.map((piece) => [piece, count]));
    for (const piece of new Set(pieces.filter((one) => losses.has(one)))) {
      const extra = cheapest(characters, costs, piece).cost - cost;
      losses.set(piece, losses.get(piece) + count * extra);
    }
  }
  const ranked = [...losses].map(([piece, loss]) => ({ piece, score: loss / 1000 }));
  return { ranked: ranked.reverse().sort((a, b) => a.score - b.score), counts: tally(uses) };
}

// Returns states like those of the trainers in merging.mjs. The candidates are the dropped pieces.
export function trainUnigram(text) {
  const words = countWords(text).map(([word, count]) => [[" ", ...word], count]);
  const seen = tally(substrings(words));
  const alphabet = [...seen.keys()].filter((piece) => [...piece].length === 1);
  const state = (learned, counts, candidates) => {
    const costs = costsOf([...alphabet, ...learned], counts);
    const cut = (word) => cheapest([" ", ...word], costs).pieces;
    return { alphabet, learned, candidates, costs, cut };
  };
  const states = [state(seedPieces(seen), seen, [])];
  while (states.length <= STEPS) {
    const { learned, costs } = states.at(-1);
    const { ranked, counts } = appraise(words, costs, learned);
    const dropped = ranked.slice(0, Math.max(0, Math.min(DROPS_A_STEP, learned.length - STEPS)));
    const kept = learned.filter((one) => !dropped.some(({ piece }) => piece === one));
    states.push(state(kept, counts, dropped));
  }
  return states;
}
