import shutil
import subprocess
from pathlib import Path

import pytest

from compat.workflows.reading import Readers


@pytest.fixture(scope="session")
def samples(tmp_path_factory, environments):
    folder, script = tmp_path_factory.mktemp("samples"), Path(__file__).with_name("samples.py")
    for name in ("0.11", "torch2.13"):
        subprocess.run([environments[name].interpreter, "-P", "-W", "ignore", script], cwd=folder, check=True)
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
