"""`tokenizer.from` with a Hub that fails, which is a stand-in on loopback."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import pytest

from support import hub_stand_in
from support.observe import RELEASE_1 as HERE
from tokenmill import TokenmillError
from tokenmill.settings.tokenizer import TokenizerSettings
from tokenmill.tokenizer.loading.origin import locate

FILES = {
    name: (HERE / "stored/tokenizer" / name).read_bytes()
    for name in ("tokenizer.json", "tokenizer_config.json")
}


def test_a_download_outlasts_failures_and_then_an_outage(tmp_path):
    spawn = multiprocessing.get_context("spawn")
    with (
        hub_stand_in.serving(tmp_path) as hub,
        ProcessPoolExecutor(1, spawn, hub_stand_in.enter, [hub.env]) as pool,
    ):

        def fetch(name):
            found = pool.submit(locate, TokenizerSettings(origin=name)).result()
            return found.commit, {part: path.read_bytes() for part, path in found.files.items()}

        commit = hub.commit("mill/model", FILES)
        hub.reset(repeat(503))
        with pytest.raises(TokenmillError, match=r"mill/model: cannot be fetched \(503"):
            fetch("mill/model")
        hub.reset([503, (429, {"Retry-After": "7"}), None, 502, None, 503, 503])
        assert fetch("mill/model") == (commit, FILES)
        hub.reset(repeat(503))
        assert fetch("mill/model") == (commit, FILES)

        hub.reset()
        with pytest.raises(TokenmillError, match="no such file or folder"):
            fetch("mill/typo")
        assert len(hub.requests) == 1
