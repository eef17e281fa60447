"""A result's folder holds no evaluation text, and no text of a row that was left out."""

import re

import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

from support import in_process, mill
from support.readings import readings

TEMPLATE = """{% for m in messages %}{% if 'refuse' in m.content %}\
{{ raise_exception('Cannot write ' ~ m.content) }}{% elif m.role == 'assistant' %}<|assistant|>\
{% generation %}{{ m.content }}{{ eos_token }}{% endgeneration %}\
{% elif m.role == 'user' %}<|user|>{{ m.content }}{% endif %}{% endfor %}\
{% if add_generation_prompt %}<|assistant|>{% endif %}"""
SETTINGS = {
    "name": "t",
    "validation": 0.3,
    "on_bad_row": "skip",
    "decontaminate": {"against": ["bench"]},
    "tokenizer": {"vocab_size": 400},
    "pack": {"base": {"sequence_length": 64}},
    "registers": {
        "bench": {"files": "bench.jsonl", "use": "evaluation"},
        "quiz": {"files": "quiz.jsonl", "use": "evaluation", "kind": "chat"},
        "pairs": {
            "files": "pairs.jsonl",
            "use": "evaluation",
            "language_field": "language",
            "group_field": "group",
        },
        "talk": {"files": "talk.jsonl", "kind": "chat", "budget": "1 MB"},
        "web": {"files": "web.jsonl", "budget": "1 MB", "where": {"score": {"min": 1}}},
    },
}


def planted(name):
    """A text in which any excerpt has a word that stands nowhere else."""
    return f"The zq{name} came by, and then the zq{name} went on, as any zq{name} will do. " * 4


def talk(question, answer="So it is.", role="user"):
    turns = [(role, question), ("assistant", answer)]
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


@pytest.mark.parametrize(
    "keys", [{"chat": "chat.jinja", "compare": {"small": {"vocab_size": 300}}}, {}]
)
def test_no_file_has_the_text_of_a_row_that_is_not_in_the_bins(tmp_path, keys):
    web = [f"{number}. {planted('kept')}" for number in range(30)]
    web += [f"{planted('contaminated')} {planted('bench')}", planted("pairs") + "en 0"]
    rows = [{"text": text, "score": 1} for text in web]
    rows += [{"text": planted("filtered"), "score": 0}, {"text": [planted("nontext")], "score": 1}]
    rows += [{"text": "Some words.", "score": planted("score")}, {"zqfield": 1, "score": 1}]
    with mill.write_jsonl(tmp_path / "web.jsonl", rows).open("a") as file:
        file.write(f'{{"text": "{planted("broken")}\n')
    talks = [talk(f"Is it {number}?") for number in range(20)]
    talks += [talk(planted("quiz"))]
    talks += [talk(f"refuse {n} {planted('refused')}") for n in range(5 if keys else 0)]
    talks += [talk([{"type": "zqpart"}]), talk([{"zqkey": 1}]), talk("Hello.", role="zqrole")]
    for number in range(5):
        question, answer = talk(f"{number} {planted('unlearned')}")["messages"]
        talks += [{"messages": [question]}, {"messages": [question, answer | {"weight": 0}]}]
    mill.write_jsonl(tmp_path / "talk.jsonl", talks)
    mill.write_jsonl(tmp_path / "bench.jsonl", [planted("bench"), planted("unmatched")])
    mill.write_jsonl(tmp_path / "quiz.jsonl", [talk(planted("quiz"))])
    pairs = [
        {"text": f"{planted('pairs')}{language} {group}", "language": language, "group": group}
        for language in ("en", "de")
        for group in range(12)
    ]
    mill.write_jsonl(tmp_path / "pairs.jsonl", pairs)
    (tmp_path / "chat.jinja").write_text(TEMPLATE)

    outcomes = in_process.run(tmp_path, SETTINGS | keys)
    assert "zqbench" in "".join(outcomes["write_removed"].messages)
    root = tmp_path / "results/t"
    decode = Tokenizer.from_file(str(root / "tokenizer/tokenizer.json")).decode
    sample = pq.read_table(root / "sample/talk.parquet")["row"].to_pylist()
    assert set(sample) == {row["row"] for row in mill.rows(root, "chat/train/talk/*")}
    found = {
        str(path.relative_to(root)): {
            word for text in readings(path, decode) for word in re.findall(r"zq[a-z]+", text)
        }
        for path in root.rglob("*")
        if path.is_file()
    }
    # The search does see through each format, since it finds the text that stays.
    for start in ("report.html", "sample/web", "bins/train/web", "packed/base/train"):
        assert any("zqkept" in words for name, words in found.items() if name.startswith(start))
    assert {"removed.parquet", "rejected.jsonl", "stats/contamination.json"} <= found.keys()
    # The vocabulary has pieces of the word that stays, which a search finds as other words.
    names = "bench unmatched quiz pairs contaminated filtered nontext score field broken refused"
    secrets = {f"zq{name}" for name in f"{names} part key role unlearned".split()}
    leaks = {name: words & secrets for name, words in found.items()}
    assert {name: words for name, words in leaks.items() if words} == {}
