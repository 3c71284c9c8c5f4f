"""Draw examples from a Hypothesis strategy, without running a test on them."""

import hashlib
import itertools
from collections.abc import Iterator
from typing import TypeVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from compat.model.files import cache_directory

set_hypothesis_home_dir(cache_directory() / "hypothesis")  # or it leaves a folder wherever the command is run

# Hypothesis starts to mutate earlier examples after its first ten, which would give near-duplicates.
DRAWS_PER_BATCH = 8
T = TypeVar("T")


def draws(strategy: st.SearchStrategy[T], seed: str, wanted: int) -> Iterator[T]:
    """Yield examples without end, the same ones for the same seed. `wanted` only sets the size of a batch."""
    drawn: list[T] = []
    for batch in itertools.count():

        @hypothesis.seed(int.from_bytes(hashlib.sha256(f"{seed} {batch}".encode()).digest()))
        @hypothesis.settings(
            max_examples=1 + min(wanted, DRAWS_PER_BATCH),
            phases=[hypothesis.Phase.generate],
            database=None,
            deadline=None,
            derandomize=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(strategy)
        def collect(example: T) -> None:
            drawn.append(example)

        collect()
        yield from drawn[1:] or drawn  # the first example is always the simplest, whatever the seed
        drawn.clear()
