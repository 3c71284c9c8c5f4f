"""A finding's reproduction as one shell script, which writes its files and runs its commands."""

import re
import shlex
from pathlib import PurePosixPath

from compat.model.results import Example

STEP = "== Running: "
HEADING = """#!/bin/sh
# Shows a finding of ckpt-compat with the libraries alone: the last command that runs fails, and says why.
# It needs uv (https://docs.astral.sh/uv/). It works in a new temporary folder, or in the folder that you give it.
set -eC
cd "${1:-$(mktemp -d)}"
"""


def download_pieces(example: Example) -> list[str]:
    """Joined, they are the script. The text of each file is a piece of its own, so that a page holds it only once."""
    pieces = [HEADING]
    for name, text in example.files.items():
        # With a quoted word that the text lacks, the shell takes all of it as it is.
        end = "END_OF_FILE" + "_" * max((len(each) + 1 for each in re.findall("END_OF_FILE(_*)", text)), default=0)
        folder = PurePosixPath(name).parent
        before = f"mkdir -p {shlex.quote(f'./{folder}')}\n" if folder.name else ""
        newline = "" if text.endswith("\n") else "\n"
        pieces += [f"\n{before}cat > {shlex.quote(f'./{name}')} <<'{end}'\n", text, f"{newline}{end}\n"]
    for command in example.commands:
        pieces += [f"\necho '{STEP}{shlex.split(command)[-2]}'\n", command, "\n"]
    return pieces
