import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from compat.workflows.reading import Readers


@pytest.fixture(scope="session")
def samples(tmp_path_factory, environments):
    """Return the folder of samples, which no test may change. Only the first of xdist's processes writes it."""
    base, script = tmp_path_factory.getbasetemp(), Path(__file__).with_name("samples.py")
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "samples"
    with FileLock(folder.with_suffix(".lock")):
        if not (done := folder.with_suffix(".done")).exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            for name in ("0.11", "torch2.13"):
                subprocess.run([environments[name].interpreter, "-P", "-W", "ignore", script], cwd=folder, check=True)
            done.touch()
    return folder


@pytest.fixture
def copy_of(samples, tmp_path):
    return lambda name: Path(
        (shutil.copytree if (samples / name).is_dir() else shutil.copy)(samples / name, tmp_path / name)
    )


@pytest.fixture
def readers(evaluator, environments):
    """Return readers whose workers have imported their libraries already."""
    return Readers(evaluator.pool, False, print, {name: environments[name] for name in ("0.6", "0.11", "torch2.13")})
