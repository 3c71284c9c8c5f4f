import json
import shutil
from pathlib import Path

import pytest

TRAINERS = Path(__file__).parent / "trainers"


@pytest.fixture
def rehearse(cli, tmp_path):
    """Rehearse a command in a folder that holds the trainers. The result has the JSON as `found`."""
    for folder in TRAINERS.iterdir():
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)

    def run(start, *options, **variables):
        done = cli("rehearse", "--json", "--start", start, *options, **variables)
        assert done.status in (0, 1), done.output
        done.found = json.loads(done.stdout)
        return done

    return run


@pytest.fixture
def smallest(environments):
    """This is the command of the quickest trainer, with no stack given to `rehearse`."""
    return f"{environments['0.6'].interpreter} smallest.py {{dir}}"
