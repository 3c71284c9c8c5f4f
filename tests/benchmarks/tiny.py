"""Time `check` and `compare` of a tiny checkpoint, beside a fresh process that imports the library and loads it."""

import statistics
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.convert import READ, STACKS, in_stack, timed
from tests.benchmarks.growth import STATE, WRITE

ROUNDS, TENSORS = 3, 4


def measure(to, folder):
    """Return each command's median seconds, and those of the bare load. All take turns."""
    stack, one, other = STACKS[to], folder / f"one.{to}", folder / f"other.{to}"
    for path in (one, other):
        in_stack(stack, STATE + WRITE[to], path, TENSORS, "")
    ways = {
        "bare": lambda: in_stack(stack, f"path = {str(one)!r}\n{READ[to]}"),
        "check": lambda: timed("check", one, "--load", stack, "--out", folder / "report")[1],
        "compare": lambda: timed("compare", one, other, "--load", stack)[1],
    }
    rounds = [{name: way() for name, way in ways.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in ways}


def main(*formats):
    print("| Format | A bare import and load | `check` | `compare` |\n|---|---|---|---|")
    for to in formats or WRITE:
        with tempfile.TemporaryDirectory() as folder:
            bare, *ours = measure(to, Path(folder)).values()
        cells = (f"{each:.1f} s, {each / bare:.2f} times" for each in ours)
        print(f"| {to} | {bare:.1f} s | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
