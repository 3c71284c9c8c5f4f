"""Open the run that a step lies in, as a trainer does before it restores anything."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def open_with_manager(step: Path) -> Iterator[tuple[Any, Any]]:
    """With `create=False` and no metadata, a manager writes nothing until it is told to save."""
    import orbax.checkpoint as ocp

    prefix, digits = re.findall(r"(?s)^(.*_)?([0-9]+)$", step.name)[0]
    # The last step may have outgrown the zeros in front, so the shortest name gives their number.
    names = (re.fullmatch(re.escape(prefix) + "([0-9]+)", each.name) for each in step.parent.iterdir() if each.is_dir())
    length = min(len(name[1]) for name in names if name)
    options = ocp.CheckpointManagerOptions(
        step_prefix=prefix[:-1] if prefix else None, step_format_fixed_length=length, create=False
    )
    latest = ocp.CheckpointManager(step.parent, ocp.PyTreeCheckpointer(), options=options).latest_step()
    if latest != int(digits):
        raise ValueError(f"its latest step is {latest}, and not {int(digits)}")
    yield ("latest_step",), latest
