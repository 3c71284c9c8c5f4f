"""Number distinct values, so that a table or a document holds each only once."""

from typing import Any


class Numbering(dict[Any, int]):
    """Give each value the next number when it is first looked up."""

    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return self[key]
