"""Measure which Orbax works with which JAX, and what becomes of each stack when its other dependencies float."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from packaging.version import Version

from compat.answers.answerer import Answerer
from compat.model.files import revise
from compat.model.results import Drift
from compat.model.runtimes import RUNTIMES
from compat.processes.pool import cores, in_threads
from compat.stacks.catalog import Stack, package_name
from compat.stacks.uv import temporary_download_cache
from compat.subjects.workloads import catalog
from compat.worker.messages import shorten_error
from compat.workflows.doctor import examine


def drift_stacks(stacks: Sequence[Stack]) -> dict[Drift, Stack]:
    found = {}
    orbax, jax = (
        {pin.partition("==")[2]: stack for stack in stacks for pin in stack.pins if pin.startswith(f"{name}==")}
        for name in ("orbax-checkpoint", "jax")
    )
    for row, one in orbax.items():
        for column, other in jax.items():
            found[Drift(group="pair", row=row, column=column)] = Stack(
                label="drift",
                pins=(f"orbax-checkpoint=={row}", f"jax[cpu]=={column}"),
                python=max(str(one.python), str(other.python), key=Version),
                cutoff=max(str(one.cutoff), str(other.cutoff)),
            )
    for stack in stacks:
        lead = RUNTIMES[str(stack.framework)].lead_package
        kept = {f"{lead} pinned alone": [lead], "with jax pinned too": [lead, "jax"]}
        for column, names in list(kept.items())[: 2 if stack.framework == "jax" else 1]:
            pins = [pin.replace("jax==", "jax[cpu]==") for pin in stack.pins if package_name(pin) in names]
            floating = Stack(label="drift", pins=(*pins, "numpy"), python=stack.python)
            found[Drift(group="floating", row=stack.label, column=column)] = floating
    return found


def drift_in_store(rows: Iterable[Drift], answerer: Answerer) -> dict[Drift, Drift]:
    """Return what the sweep says of each pair of Orbax and JAX, where it says something."""
    lead, found = RUNTIMES["jax"].lead_package, {}
    workload = next(name for name, each in catalog().workloads.items() if each.libraries == (lead,))
    for row in (row for row in rows if row.group == "pair"):
        pins = {lead: row.row, "jax": row.column}
        if all(itertools.starmap(answerer.axes("jax").stop, pins.items())):
            trouble = answerer.fit(workload, "jax").trouble(pins)
            if not trouble or trouble.stage:
                found[row] = (
                    revise(row, stage=trouble.stage, detail=shorten_error(trouble.sentence, 300)) if trouble else row
                )
    return found


def measure_drift(stacks: dict[Drift, Stack], timeout: float) -> Iterator[Drift]:
    """Examine a column at a time, since its stacks share their jaxlib, and then delete its downloads."""
    for column in dict.fromkeys(row.column for row in stacks):
        rows = [row for row in stacks if row.column == column]
        with temporary_download_cache():
            examined = in_threads(lambda row: examine(stacks[row], timeout), rows, cores())
            for row, found in zip(rows, examined, strict=True):
                yield revise(row, stage=found.failed, detail=shorten_error(found.error, 300))
