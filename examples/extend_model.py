"""Give a published model the tokens of an extended tokenizer, and train them for a few steps.

    python examples/extend_model.py results/smollm2-nepali

Each new token starts at the mean of its old pieces' embeddings. Bits per byte are measured on the
same held-out text throughout, so they can be compared although the tokens differ.
"""

import argparse
import json
import math
from itertools import islice
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tokenmill import Packed, Tokenizer, TokenmillError


def resize(model, pieces):
    """Add a row for each new id. A token without old pieces starts at the mean of all rows."""
    old_size = min(map(int, pieces))
    model.resize_token_embeddings(old_size + len(pieces), mean_resizing=False)
    with torch.no_grad():
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            for new, old in pieces.items():
                layer.weight[int(new)] = layer.weight[old or slice(old_size)].mean(0)


def held_out(pack, tokenizer, rows, characters):
    """The start of the first rows of the pack's validation split, as text."""
    batches = islice(Packed(pack / "validation"), rows)
    texts = (tokenizer.decode(row["input_ids"].tolist(), skip_special=True) for row in batches)
    # A row may start or end within a character.
    return [text.strip("\ufffd")[:characters] for text in texts]


@torch.no_grad()
def bits_per_byte(model, tokenizer, texts, start):
    model.eval()
    nats = 0.0
    for text in texts:
        ids = torch.tensor([[start, *tokenizer.encode(text)]])
        nats += model(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
    return nats / math.log(2) / sum(len(text.encode()) for text in texts)


def train(model, pack, old_size, options):
    """Train the new rows alone, which is the usual first stage: the rest still works."""
    model.train().requires_grad_(False)
    learned = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    for weight in learned:
        weight.requires_grad_(True)
    optimizer = torch.optim.Adam(learned, lr=options.learning_rate)
    for batch in islice(Packed(pack, batch_size=options.batch_size), options.steps):
        model(**Packed.collate([batch])).loss.backward()
        for weight in learned:
            weight.grad[:old_size] = 0
        optimizer.step()
        optimizer.zero_grad()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("result", type=Path, help="of a run with tokenizer.extend and a pack")
    parser.add_argument("--model", help="default: the Hub model that tokenizer.from names")
    parser.add_argument("--pack", default="main")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--held-out", type=int, default=8, help="rows, of 300 characters each")
    parser.add_argument("--save", type=Path, help="a folder for the model and its tokenizer")
    options = parser.parse_args()
    result, pack = options.result, options.result / "packed" / options.pack
    if not (result / "compare/base").is_dir():
        raise TokenmillError(f"{result}: not the result of a run with tokenizer.extend.")
    old, new = Tokenizer.load(result / "compare/base"), Tokenizer.load(result / "tokenizer")
    texts = held_out(pack, new, options.held_out, 300)
    if not texts:
        raise TokenmillError(f"{pack}: no held-out rows. Raise `validation` in the settings.")
    settings = json.loads((result / "manifest.json").read_bytes())["settings"]["tokenizer"]
    revision = None if options.model else settings["revision"]
    name = options.model or settings["from"]
    model = AutoModelForCausalLM.from_pretrained(name, revision=revision, dtype=torch.float32)

    print(f"as published: {bits_per_byte(model, old, texts, new.eos_id):.3f} bits a byte")
    resize(model, json.loads((result / "tokenizer/extension.json").read_bytes()))
    print(f"resized:      {bits_per_byte(model, new, texts, new.eos_id):.3f}")
    train(model, pack, old.vocab_size, options)
    print(f"trained:      {bits_per_byte(model, new, texts, new.eos_id):.3f}")
    if options.save:
        model.save_pretrained(options.save)
        AutoTokenizer.from_pretrained(result / "tokenizer").save_pretrained(options.save)


if __name__ == "__main__":
    try:
        main()
    except TokenmillError as error:
        raise SystemExit(str(error)) from None
