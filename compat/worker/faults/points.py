"""A place at which a fault strikes, named so that another run of the same code finds it again."""

from __future__ import annotations

import dataclasses
import re

VARYING = "*"  # stands for a part of a name that differs from run to run
NAME_PART = r"[^/.`\s-]+"


@dataclasses.dataclass(frozen=True)
class Point:
    how: str  # kill, kill-all or full-disk; or else a harm
    what: str  # an operation, such as "opened `a.bin`", or the file to harm. Empty for any operation
    nth: int = 1  # among those that fit `what`
    rank: int = 0  # whose operation it is
    offset: int = 0  # of a harm within its file
    length: int = 0

    def fits(self, text: str) -> bool:
        pattern = NAME_PART.join(map(re.escape, self.what.split(VARYING)))
        return self.what in ("", text) or bool(re.fullmatch(pattern, text))
