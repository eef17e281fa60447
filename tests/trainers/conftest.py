import pytest

from support.manual import make_demo


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return make_demo(tmp_path_factory.mktemp("trainers"))


@pytest.fixture
def demo(project, monkeypatch, tmp_path):
    """The result, with its project as the current folder, and with caches of the test's own."""
    monkeypatch.chdir(project)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "tiktoken"))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    return project / "results/demo"
