"""The files of a model that may be in several."""

from __future__ import annotations

import json
import re
from pathlib import Path

SHARD = re.compile(r"(?P<stem>.*)-(?P<number>\d+)-of-(?P<of>\d+)(?P<suffix>\.\w+)")


def files_of(path: Path) -> list[Path]:
    """Those that an index lists, all the shards of the same name, or the one file."""
    if path.suffix == ".json":
        return sorted({path.parent / name for name in json.loads(path.read_bytes())["weight_map"].values()})
    if not (own := SHARD.fullmatch(path.name)):
        return [path]
    others = filter(None, (SHARD.fullmatch(file.name) for file in path.parent.iterdir()))
    return sorted(
        path.parent / m[0] for m in others if m.group("stem", "of", "suffix") == own.group("stem", "of", "suffix")
    )
