"""The docs show what the published measurements give."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_readme_shows_what_ask_prints(cli):
    command, shown = re.search(
        r"```console\n\$ ckpt-compat (ask .*)\n([^$]*?)```", (ROOT / "README.md").read_text()
    ).groups()
    assert cli(*shlex.split(command)).stdout == shown
