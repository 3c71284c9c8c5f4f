import os

import pytest

from tests.stacks.indexes import LOGIN, Index


@pytest.fixture
def public(tmp_path, monkeypatch):
    """The usual index, with a stranger's `own`. All caches and temporary files go under `tmp_path/written`."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    with Index(tmp_path / "public") as index:
        index.add("own"), index.add("common"), index.add("top", requires=["own"])
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        for name in ("CKPT_COMPAT_CACHE", "UV_CACHE_DIR", "TMPDIR"):
            (tmp_path / "written" / name).mkdir(parents=True)
            monkeypatch.setenv(name, str(tmp_path / "written" / name))
        monkeypatch.chdir(tmp_path)
        yield index


@pytest.fixture
def private(tmp_path, public):
    """An index that demands a login, and has the same names and versions as the public one."""
    with Index(tmp_path / "private", LOGIN) as index:
        index.wheel, index.sha256 = index.add("own")
        index.add("common")
        yield index
