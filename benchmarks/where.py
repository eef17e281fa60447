"""What `where` and `keep` add to the time of the bins, on JSON lines.

    python benchmarks/where.py SETTINGS.yaml

The recipe's text is written again with some fields. Every row passes the tests, so that both runs
encode the same documents.
"""

import argparse
import json

from measure import alternate, load_settings, print_costs, project

from tokenmill.corpus.discovery import find
from tokenmill.corpus.readers.read import read
from tokenmill.corpus.source import ReadOptions
from tokenmill.settings import settings_from

WHERE = {"language": ["en", "de"], "score": {"min": 1}, "meta.license": {"not": ["nc", "nd"]}}


def texts(settings):
    for name, register in settings.registers.items():
        if register.kind == "text":
            for source in find(register.files, name, register.exclude):
                for batch in read(source, ReadOptions.of(register, settings)):
                    yield from batch.texts.texts()


def write_rows(path, settings):
    with path.open("w", encoding="utf-8") as file:
        for n, text in enumerate(texts(settings)):
            meta = {"url": f"https://example.org/page/{n}", "license": "by"}
            row = {"id": f"doc-{n}", "text": text, "language": "en", "score": 1 + n % 40 / 10}
            print(json.dumps(row | {"meta": meta}, ensure_ascii=False), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    register = {"files": "rows.jsonl", "budget": "20 MB"}
    plain = {"name": "where", "registers": {"r": register}, "tokenizer": {"vocab_size": 8192}}
    chosen = plain | {"registers": {"r": register | {"where": WHERE}}, "keep": ["id", "meta.url"]}
    with project(plain) as without, project(chosen) as with_them:
        write_rows(without.folder / "rows.jsonl", settings_from(load_settings(arguments.settings)))
        (with_them.folder / "rows.jsonl").symlink_to(without.folder / "rows.jsonl")
        contenders = {"without": without, "with where and keep": with_them}
        for each in contenders.values():
            each.run("tokenizer")
        costs = alternate(
            {n: each.run_bins_again for n, each in contenders.items()}, arguments.repeats
        )
    print_costs(costs)
    before, after = costs.values()
    print(f"with ÷ without: {after.wall / before.wall:.2f} ({after.cpu / before.cpu:.2f} in CPU)")


if __name__ == "__main__":
    main()
