import json

from support import in_process
from support.made import as_given
from support.small_run import EOS, bpe
from tokenmill.corpus.source import Source
from tokenmill.layout import Imported, Layout, Shard
from tokenmill.results.metrics import Compression, Corpus
from tokenmill.settings import Register, Settings, TokenizerSettings
from tokenmill.steps.stats import advice
from tokenmill.tokenizer.definition import Definition


def planned(budget, **settings):
    registers = {"p": Register(budget=budget, language_field="lang", group_field="id")}
    sources = (Source("p.jsonl", "p.jsonl", 1, ""),)
    shards = {"p": [Shard("p", "s", sources, 1)]}
    layout = Layout(Settings(name="n", registers=registers, **settings), {"p": sources}, shards, 9)
    layout.given = as_given(layout.settings)
    if layout.settings.tokenizer.origin:
        layout.imported[None] = Imported(Definition(json.loads(bpe().to_str()), EOS), [])
    return in_process.planned(layout, "stats")


def test_translations_in_the_sample_are_not_compared_and_the_user_is_told():
    tasks = planned(1000)
    assert "compare_languages" not in tasks
    assert tasks["judge_tokenizers"].after == (
        "train_tokenizer",
        "draw_sample/p",
        "tokenize/bins/p/s",
    )
    spec = tasks["judge_tokenizers"].spec
    nothing = Compression({}, {}, [], None, None, {}, {}, None, []), Corpus({}, {}, 0, 0)
    [warning] = advice.tokenizer_warnings(spec, *nothing)
    assert "`registers.p.budget: 0`" in warning
    assert not spec.registers["p"].evaluation


def test_only_a_comparison_fits_bigram_models():
    assert "fit_bigrams" not in planned(1000)
    assert "fit_bigrams" in planned(1000, compare={"other": TokenizerSettings()})


def test_a_budget_means_nothing_where_nothing_is_trained():
    tasks = planned(1000, tokenizer=TokenizerSettings(origin="some/name"))
    assert "compare_languages" in tasks
    assert tasks["judge_tokenizers"].after == ("import_tokenizer", "tokenize/bins/p/s")


def test_languages_need_not_wait_for_the_bins():
    tasks = planned(0, compare={"other": TokenizerSettings()})
    assert {task.partition("_")[0] for task in tasks["compare_languages"].after} == {"train"}
