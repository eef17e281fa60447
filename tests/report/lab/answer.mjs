// Answers one question of the Python tests: `node answer.mjs NAME`, with JSON in and out.
import { readFileSync } from "node:fs";
import { Encoder, replay } from "../../../src/tokenmill/report/lab/encode.mjs";
import { trainBpe, trainWordPiece } from "../../../src/tokenmill/report/lab/merging.mjs";
import { spell } from "../../../src/tokenmill/report/lab/spelling.mjs";
import { normalize, pretokenize } from "../../../src/tokenmill/report/lab/split.mjs";
import { trainUnigram } from "../../../src/tokenmill/report/lab/unigram.mjs";

const trained = (trainer) => (corpora, probe) =>
  corpora.map((corpus) =>
    trainer(corpus).map(({ learned, cut }) => ({ learned, cuts: probe.map(cut) })),
  );

const answers = {
  encode(data, texts, limit) {
    const encoder = new Encoder(data);
    if (limit === undefined) return texts.map((text) => encoder.encode(text));
    return texts.map((text) => encoder.trace(text).flatMap((one) => replay(one, limit)));
  },
  normalize: (data, texts) => texts.map((text) => normalize(text, data)),
  split: (data, texts) => texts.map((text) => pretokenize(text, data, true)),
  spell: (rows) => rows.map(spell),
  bpe: trained(trainBpe),
  wordpiece: trained(trainWordPiece),
  unigram: trained(trainUnigram),
};

const given = JSON.parse(readFileSync(0, "utf8"));
process.stdout.write(JSON.stringify(answers[process.argv[2]](...given)));
