import json
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.stacks.indexes import LOGIN, PROJECT_WITH_INDEX, Index


@pytest.fixture
def public(tmp_path, monkeypatch):
    """Serve the usual index, with a stranger's `own`. All caches and temporary files go under `tmp_path/written`."""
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
    """Serve an index that demands a login, and has the same names and versions as the public one."""
    with Index(tmp_path / "private", LOGIN) as index:
        index.wheel, index.sha256 = index.add("own")
        index.add("common")
        yield index


@pytest.fixture
def uv_lock(write, public):
    def lock(url, dependencies=("own", "common"), more=""):
        project = write(
            "p/pyproject.toml", PROJECT_WITH_INDEX.format(url=url, dependencies=json.dumps(dependencies), more=more)
        )
        subprocess.run(
            [find_uv_bin(), "lock", "-q", "--no-cache", "-p", sys.executable], cwd=project.parent, check=True
        )
        return project.with_name("uv.lock")

    return lock
