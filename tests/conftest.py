import functools
import os

import pytest


@functools.cache
def hub_is_reachable():
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url("openai-community/gpt2", "tokenizer.json"), timeout=10)
    except Exception:
        return False
    return True


def pytest_runtest_setup(item):
    if item.get_closest_marker("hub") and not hub_is_reachable():
        pytest.skip("huggingface.co is out of reach")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return _no_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _no_skips_in_ci((yield))


def _no_skips_in_ci(report):
    """`.ci/run` installs all that any test needs, so a skip there would hide a gap."""
    if report.skipped and os.environ.get("TOKENMILL_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report
