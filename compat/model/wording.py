"""Counts and lists, as our messages word them."""

from collections.abc import Iterable, Sequence

MOST_LISTED = 12


def count_of(number: int, noun: str, plural: str = "") -> str:
    """Return a number with its noun, such as `1 leaf` or `2,000 leaves`."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def first_few(texts: Sequence[str]) -> list[str]:
    """Return the first few texts, and then the number of the others."""
    return [*texts[:MOST_LISTED], *[f"and {len(texts) - MOST_LISTED:,} more"] * bool(texts[MOST_LISTED:])]


def join_with_and(names: Iterable[str]) -> str:
    *others, last = list(names) or [""]
    return f"{', '.join(others)} and {last}" if others else last
