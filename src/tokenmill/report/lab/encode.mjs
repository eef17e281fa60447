// Byte-level BPE with the reference's ids, keeping a record of every merge.
import { normalize, pretokenize } from "./split.mjs";

export const utf8 = (text) => [...new TextEncoder().encode(text)];

// Cuts out added tokens, leftmost and then longest. A special one stays text.
function cutAdded(text, tokens) {
  const parts = [];
  let start = 0;
  for (let at = 0; at < text.length; ) {
    const token = tokens.find(({ content }) => text.startsWith(content, at));
    const next = at + (token ? token.content.length : 1);
    if (token && !token.special) {
      parts.push(text.slice(start, at), token);
      start = next;
    }
    at = next;
  }
  return [...parts, text.slice(start)];
}

// The ids of a pre-token once every merge up to the rank `limit` has been made.
export function replay({ start, merges }, limit = Infinity) {
  const ids = [...start];
  for (const { rank, at, id } of merges) {
    if (rank > limit) break;
    ids.splice(at, 2, id);
  }
  return ids;
}

export class Encoder {
  // `data` is what payload.py writes.
  constructor(data) {
    this.data = data;
    this.ids = new Map(data.tokens.map((token, id) => [token, id]));
    this.ranks = new Map();
    for (let rank = 0; 2 * rank < data.merges.length; rank++) {
      this.ranks.set(this.#key(...this.pair(rank)), rank);
    }
    const added = data.added
      .map((one) => (one.normalized ? { ...one, content: normalize(one.content, data.nfc) } : one))
      .filter(({ content }) => content)
      .sort((a, b) => b.content.length - a.content.length);
    this.rawAdded = added.filter(({ normalized }) => !normalized);
    this.normalizedAdded = added.filter(({ normalized }) => normalized);
  }

  // For each pre-token, the ids that it starts as and the merges that follow.
  trace(text) {
    const { nfc, pattern, classes } = this.data;
    const onText = (change) => (part) => (typeof part === "string" ? change(part) : part);
    return cutAdded(text, this.rawAdded)
      .flatMap(onText((part) => cutAdded(normalize(part, nfc), this.normalizedAdded)))
      .flatMap(onText((part) => pretokenize(part, pattern, classes)))
      .map(onText((part) => this.#merge(part)))
      .map((part) => (part.merges ? part : { start: [part.id], merges: [] }));
  }

  encode(text) {
    return this.trace(text).flatMap((pretoken) => replay(pretoken));
  }

  pair(rank) {
    return this.data.merges.slice(2 * rank, 2 * rank + 2);
  }

  bytes(id) {
    const added = this.data.added.find((token) => token.id === id);
    if (added) return utf8(added.content);
    return [...this.data.tokens[id]].map((symbol) => this.data.byteSymbols.indexOf(symbol));
  }

  // The id of the one token that spells this text, if there is one.
  whole(text) {
    return this.ids.get(this.#symbols(text).join(""));
  }

  #symbols(text) {
    return utf8(text).map((byte) => this.data.byteSymbols[byte]);
  }

  #key(left, right) {
    return left * this.data.tokens.length + right;
  }

  // A byte that the vocabulary lacks becomes the unknown token or, without one, is dropped.
  #byteIds(text) {
    const { unknown, fuseUnknown } = this.data;
    return this.#symbols(text)
      .map((symbol) => this.ids.get(symbol) ?? unknown)
      .filter(
        (id, at, ids) => id !== null && !(fuseUnknown && id === unknown && ids[at - 1] === id),
      );
  }

  #merge(text) {
    const start = this.#byteIds(text);
    const ids = [...start];
    const rankAt = (at) => this.ranks.get(this.#key(ids[at], ids[at + 1])) ?? Infinity;
    const ranks = ids.map((_, at) => rankAt(at));
    const merges = [];
    for (let rank = Math.min(...ranks); rank < Infinity; rank = Math.min(...ranks)) {
      const at = ranks.indexOf(rank);
      const id = this.ids.get(this.data.tokens[ids[at]] + this.data.tokens[ids[at + 1]]);
      merges.push({ rank, at, id });
      ids.splice(at, 2, id);
      ranks.splice(at, 2, rankAt(at));
      if (at > 0) ranks[at - 1] = rankAt(at - 1);
    }
    const whole = this.data.ignoreMerges ? this.whole(text) : undefined;
    return whole === undefined || ids[0] === whole ? { start, merges } : { id: whole };
  }
}
