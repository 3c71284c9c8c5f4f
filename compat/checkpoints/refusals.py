"""Refuse a conversion that would lose something, and name the options that let it go."""

import re
import shlex
from collections.abc import Sequence

from compat.checkpoints.arrangement import Arrangement
from compat.checkpoints.changes import Change
from compat.checkpoints.identified import Identified
from compat.checkpoints.targets import TARGETS, Format, misfit
from compat.model.errors import UsageError
from compat.model.wording import MOST_LISTED, count_of, first_few


def refuse_unread(items: Sequence[Identified]) -> None:
    if shard := next((item for item in items if item.is_one_shard), None):
        raise UsageError(f"{shard.path} holds only one rank's part of each tensor; save with DCP to convert it")
    if items:
        causes = [f"{item.path} was not read: {item.untrusted}." for item in items]
        advice = (
            f"Give --trust, or leave {'them' if items[1:] else 'it'} out with {drop_option([i.name for i in items])}"
        )
        raise UsageError("\n".join([*first_few(causes), advice]))


def refuse_losses(layout: Arrangement, to: Format, changes: Sequence[Change], with_digit_keys: Sequence[str]) -> None:
    """Name all the reasons at once, so that one more try is enough."""
    title, reasons = TARGETS[to].title, []
    leaves = [leaf for part in layout.parts if not part.is_json for leaf in part.leaves]
    if misfits := {leaf.source_path: why for leaf in leaves if (why := misfit(leaf, to))}:
        reasons.append(f"{title} cannot hold {count_of(len(misfits), 'leaf', 'leaves')}:")
        reasons += _listed([f"{path or 'the state'}: {why}" for path, why in misfits.items()])
        reasons.append(f"Choose another format, or leave them out with {drop_option(list(misfits))}")
    if layout.without_place:
        reasons += ["The target has no place for these files, which a resume may need:", *_listed(layout.without_place)]
        reasons.append(f"Copy them yourself, and leave them out with {drop_option(layout.without_place)}")
    if kinds := dict.fromkeys(change.kind for change in changes):
        reasons.append(f"A resume from {title} could go otherwise than one from the source:")
        for kind in kinds:
            reasons += _listed([str(change) for change in changes if change.kind == kind])
        reasons.append(f"If your code does not depend on that, give {' '.join(f'--allow {kind}' for kind in kinds)}")
    if "keys" in kinds and with_digit_keys:
        reasons.append(f"If those keys were integers, give --integer-keys {_pattern(with_digit_keys)}")
    if reasons:
        raise UsageError("\n".join(["nothing was written.", *reasons]))


def drop_option(paths: Sequence[str]) -> str:
    return f"--drop {_pattern(paths)}"


def _listed(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in first_few(lines)]


def _pattern(paths: Sequence[str]) -> str:
    if len(paths) > MOST_LISTED:
        return "REGEX"
    return shlex.quote(f"^({'|'.join(map(re.escape, paths))})$" if paths[1:] else f"^{re.escape(paths[0])}$")
