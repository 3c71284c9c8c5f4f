"""A JSON item of an Orbax step."""

from __future__ import annotations

import json
from pathlib import Path

from .spools import Spools


def write(spools: Spools, target: Path) -> None:
    target.write_text(json.dumps(spools.tree(spools.value)))
