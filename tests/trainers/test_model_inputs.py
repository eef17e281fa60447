"""What `Packed` gives a model of `transformers`: its config, and the batches."""

import json
import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import transformers

from support import mill
from support.observe import RELEASE_1
from support.published_templates import PUBLISHED, definition_for
from tokenmill import Packed, TokenmillError
from tokenmill.chat.saved import stop_ids, training_template
from tokenmill.results.pack import PackFolder, pack_problems

torch = pytest.importorskip("torch")


def causal(query, key, value, **_):
    """What flash attention computes, for tensors of rows, tokens, heads and width."""
    heads_first = (tensor.transpose(1, 2) for tensor in (query, key, value))
    attention = torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True)
    return attention.transpose(1, 2)


def causal_varlen(query, key, value, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, **_):
    assert cu_seqlens_q.dtype == torch.int32 and cu_seqlens_q.equal(cu_seqlens_k)
    assert max_seqlen_q == max_seqlen_k == cu_seqlens_q.diff().max()
    spans = pairwise(cu_seqlens_q.tolist())
    return torch.cat([causal(*(t[None, a:b] for t in (query, key, value)))[0] for a, b in spans])


@pytest.mark.parametrize("attention", ["eager", "sdpa", "flash_attention_2"])
def test_each_document_gets_the_logits_that_it_has_alone(attention, demo, monkeypatch):
    # Only the kernel is replaced. `transformers` still decides which one to call, and how.
    # Newer versions have a second function that prepares keywords, for a paged cache.
    is_pinned = transformers.__version__.startswith("5.15.")
    kernels = (causal, causal_varlen, None, None, None), dict if is_pinned else (dict, None)
    loader = "transformers.modeling_flash_attention_utils.lazy_import_flash_attention"
    monkeypatch.setattr(loader, lambda *_: kernels)
    pack = Packed(demo / "packed/sft")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        **pack.model_config, **sizes, num_hidden_layers=1, initializer_range=0.5
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    rows = mill.rows(demo, "packed/sft/train/*")
    chosen = [at for at, row in enumerate(rows) if len(row["seq_lengths"]) > 1][:3]
    assert len(chosen) == 3
    alone = [
        model(torch.tensor([rows[at]["input_ids"][start:end]])).logits[0]
        for at in chosen
        for start, end in pairwise([0, *np.cumsum(rows[at]["seq_lengths"])])
    ]

    def gives_those(batch):
        logits = zip(chosen, model(**batch).logits, strict=True)
        unpadded = [row[: sum(rows[at]["seq_lengths"])] for at, row in logits]
        return torch.cat(unpadded).allclose(torch.cat(alone), atol=1e-4)

    config._attn_implementation = attention
    batch = Packed.collate([pack[at] for at in chosen])
    assert gives_those(batch)
    assert not gives_those({name: batch[name] for name in ("input_ids", "position_ids")})


def test_a_batch_is_collated_like_its_rows(demo):
    rows, batches = (Packed(demo / "packed/base", batch_size=size) for size in (None, 2))
    torch.testing.assert_close(Packed.collate([batches[0]]), Packed.collate([rows[0], rows[1]]))


def test_a_copy_of_a_pack_has_the_template_and_checks_it(demo, tmp_path):
    copy = shutil.copytree(demo / "packed/sft", tmp_path / "sft")
    tokenizer = transformers.AutoTokenizer.from_pretrained(copy / "tokenizer")
    assert tokenizer.chat_template == (demo / "tokenizer/chat_template.jinja").read_text()
    config = Packed(copy).model_config
    assert config.pop("vocab_size") == len(tokenizer)
    assert config == {name: getattr(tokenizer, name) for name in config} and len(config) == 3
    (copy / "tokenizer/chat_template.jinja").write_text("")
    assert list(pack_problems(PackFolder(copy))) == ["changed: tokenizer/chat_template.jinja"]


def test_a_pad_token_that_texts_have_too_is_not_the_models(demo, tmp_path):
    copy = shutil.copytree(demo / "packed/sft", tmp_path / "sft")
    (copy / "checksums.json").unlink()
    described = json.loads((copy / "pack.json").read_bytes())
    (copy / "pack.json").write_text(json.dumps(described | {"stop_ids": [0, 5], "bos_id": 1}))
    expected = {"vocab_size": 400, "bos_token_id": 1, "eos_token_id": [0, 5], "pad_token_id": None}
    assert Packed(copy).model_config == expected


def test_an_older_pack_says_what_it_lacks():
    with pytest.raises(TokenmillError, match="does not say which tokens end a reply"):
        Packed(RELEASE_1 / "stored/packed/base").model_config  # noqa: B018


@pytest.mark.parametrize(
    ("name", "ends"),
    [
        ("qwen3", {"<|im_end|>"}),
        ("qwen3_training", {"<|im_end|>"}),
        ("gemma3", {"<end_of_turn>"}),
        ("gptoss", {"<|return|>", "<|call|>"}),
        ("glm4moe", {"<|user|>", "<|observation|>"}),
    ],
)
def test_what_ends_a_reply_or_a_call_stops_the_model(name, ends, tmp_path):
    source = PUBLISHED[name].read_text()
    definition = replace(definition_for(source), eos="<|endoftext|>")
    definition.write(tmp_path, merges=False)
    (tmp_path / "chat_template.jinja").write_text(training_template(source, definition, None, None))
    assert set(stop_ids(tmp_path)) == {definition.added[end] for end in {"<|endoftext|>", *ends}}
