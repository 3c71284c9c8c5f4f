"""Hold each distinct value once, and refer to it by its position."""

from typing import Any


class Numbering(dict[Any, int]):
    """A value gets the next number when it is first looked up. Iterating gives the values in that order."""

    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return self[key]
