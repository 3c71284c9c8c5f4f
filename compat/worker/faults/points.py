"""Name the place at which a fault strikes, so that another run finds it again, and the ways in which it ends."""

from __future__ import annotations

import dataclasses
import re

VARYING = "*"  # stands for a part of a name that differs from run to run
NAME_PART = r"[^/.`\s-]+"
# A fault can end badly in these ways. Expectations quote the texts and scripts print them, so they must not change.
MIXED = "a stopped save loads as neither step"
LOST = "a stopped save loses the checkpoint before it"
UNSAID = "a save that did not fit on the disk reports success"
BLOCKED = "the save after a killed one fails"
NOT_BACK = "the save after a killed one does not come back"
UNNOTICED = "a damaged checkpoint loads with other values"
FATAL = "a damaged checkpoint crashes or hangs its load"


@dataclasses.dataclass(frozen=True)
class Point:
    how: str  # kill, kill-all or full-disk; or else a kind of damage
    what: str  # an operation, such as "opened `a.bin`", or the file to damage. Empty for any operation
    nth: int = 1  # among those that fit `what`
    rank: int = 0  # whose operation it is
    offset: int = 0  # of the damage within its file
    length: int = 0

    def fits(self, text: str) -> bool:
        pattern = NAME_PART.join(map(re.escape, self.what.split(VARYING)))
        return self.what in ("", text) or bool(re.fullmatch(pattern, text))
