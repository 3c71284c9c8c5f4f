"""Make a trainer's `save` and `load` from a `Job`.

`save` trains, saves and goes on. `load` builds the job anew, loads and goes on. Both report the same things.
"""

import contextlib
import inspect
import unittest
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Optional

import numpy as np

BATCH, VOCABULARY, WIDTH = 48, 16, 8
STEPS = 3  # before the save, unless a setup says otherwise
# Another version, or another number of devices, sums in another order. Restored state gets no tolerance.
NEXT_STEP = {"next_step/*": (1e-4, 1e-6)}
NEXT_STEP_IN_16_BITS = {"next_step/*": (2e-2, 2e-2)}


class Job:
    """A job is one training run. Its constructor gets a `seed`, which differs between saving and loading."""

    tolerance = NEXT_STEP
    changes_the_process = False  # its load does, so whether the stack can train at all is checked before the load

    def train(self, steps: int) -> None:
        raise NotImplementedError

    def write(self, directory: Path) -> None:
        raise NotImplementedError

    def read(self, directory: Path, weights_only: bool) -> None:
        raise NotImplementedError

    def weights(self) -> Any:
        """Return copies of the parameters and buffers, whole on every rank."""
        raise NotImplementedError

    def training(self) -> Any:
        """Return copies of the optimiser's state, the schedule and the counters."""
        raise NotImplementedError

    def next_inputs(self) -> dict[str, Any]:
        """Return the next samples and the next random draw, under keys that start with `next_`."""
        return {}

    def observe(self, upto: str) -> dict[str, Any]:
        found = {"weights": self.weights()}
        if upto != "weights":
            found["training"] = self.training()
        if upto == "continuation":
            found.update(self.next_inputs())
            self.train(1)
            found["next_step"] = self.weights()
        return found


class Program:
    """Give a class of job its `save` and `load`. Their `upto` is the last part to report."""

    def __init__(self, job: Any) -> None:
        self.job = job
        self.tolerance: dict[str, tuple[float, float]] = {}
        self.resumed: Optional[Job] = None

    def save(self, directory: Path, steps: int = 3, upto: str = "continuation", again: bool = False, **how: Any) -> Any:
        """With `again`, the job that was just loaded trains on and saves, as before a rollback."""
        how.pop("resume", None)  # it only says how to load
        if again and self.resumed:
            job = self.resumed
            job.train(steps)
        else:
            with no_checkpoint_involved():
                job = self.job(seed=1, **how)
                job.train(steps)
        job.write(directory)
        return job.observe(upto)

    def load(self, directory: Path, steps: int = 3, upto: str = "continuation", **how: Any) -> Any:
        with no_checkpoint_involved():
            self.resumed = job = self.job(seed=2, **how)
            if job.changes_the_process:
                self.job(seed=2, **how).train(1)
        self.tolerance.update(job.tolerance)
        job.read(directory, weights_only=upto == "weights")
        try:
            return job.observe(upto)
        except Exception as error:
            if not job.changes_the_process:
                with no_checkpoint_involved():
                    self.job(seed=2, **how).train(1)
            error.only_with_the_checkpoint = True  # type: ignore[attr-defined]  # so our step is not to blame
            raise


@contextlib.contextmanager
def no_checkpoint_involved() -> Iterator[None]:
    """Make an error `unsupported`: if a stack cannot even train, that says nothing about its checkpoints."""
    try:
        yield
    except unittest.SkipTest:
        raise
    except Exception as error:
        raise unittest.SkipTest("this stack cannot train it") from error


def arguments_for(function: Any, known: dict[str, Any]) -> dict[str, Any]:
    """Return those of the known arguments that a function takes, or skip it if it requires another."""
    parameters = inspect.signature(function).parameters
    for name, each in parameters.items():
        if (
            name not in known
            and each.default is each.empty
            and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ):
            raise unittest.SkipTest(f"no rule gives a value for its argument {name}")
    return {name: known[name] for name in parameters if name in known}


def tokens_at(step: int) -> Any:
    """Return the global batch of a step, as rows of an input and its label."""
    rows = np.arange(step * BATCH, (step + 1) * BATCH)
    return np.stack([rows * rows // 7 % VOCABULARY, rows * 5 // 3 % VOCABULARY], axis=1)


def start_values(shape: Any, seed: int) -> Any:
    """Return values for a parameter. A framework's generator would give other numbers in another version."""
    return (0.2 + np.sin(seed + np.arange(int(np.prod(shape))) ** 2) / 6).reshape(shape).astype("float32")
