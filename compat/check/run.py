"""The flow of `check`: say what a checkpoint is, load it in each stack, and sum up."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compat.check import loading, resize
from compat.check.found import Array, Checkpoint
from compat.errors import UsageError
from compat.results import Result, Results
from compat.run import Prepared, describe_run, stack_info
from compat.running import steps
from compat.running.pool import Pool, cores
from compat.scenarios import ScenarioRun
from compat.stacks.catalog import Stack
from compat.stacks.environments import Environment
from compat.threads import in_threads
from compat.topology import Topology
from compat.verdicts import Outcome

LEAVES_SHOWN = 200


@dataclass(frozen=True)
class Check:
    pool: Pool
    prepared: Prepared
    trust: bool
    say: Callable[[str], None]

    def by_recipes(self, checkpoint: Checkpoint, name: str, topologies: Sequence[Topology]) -> list[Result]:
        def load(label: str, topology: Topology) -> loading.Loaded:
            stack = self.prepared[label]
            if isinstance(stack, Outcome):
                return loading.Loaded(stack)
            return loading.load_in(self.pool, checkpoint, stack, topology, self.trust)

        places = {f"{label} on {topology}": (label, topology) for label in self.prepared for topology in topologies}
        loads = dict(zip(places, in_threads(lambda place: load(*place), places.values(), cores()), strict=True))
        differing = loading.disagreements(loads)
        good = [place for place, loaded in loads.items() if loaded.leaves and place not in differing]
        if good:
            self._show(checkpoint, good[-1], loads[good[-1]])
        if good or differing:
            agreement = "DO NOT AGREE" if differing else "agree on every byte"
            self.say(f"It loads in {len(good) + len(differing)} of {len(loads)}, and those {agreement}.")
        outcomes = {place: loaded.outcome for place, loaded in loads.items()}
        outcomes |= {place: Outcome("corrupt", f"{how}; {outcomes[place].detail}") for place, how in differing.items()}
        return [_result(*places[place], name, outcome) for place, outcome in outcomes.items()]

    def by_scenario(self, path: Path, runs: Sequence[ScenarioRun]) -> list[Result]:
        """The user's `load` gets a private copy, as in any scenario, so it cannot change the original."""
        folder = self.pool.scratch / "given"
        if path.is_dir():
            folder.mkdir()
            (folder / "checkpoint").symlink_to(path.resolve())
        else:
            (folder / "checkpoint").mkdir(parents=True)
            shutil.copy(path, folder / "checkpoint")
        results = []
        for label, stack in self.prepared.items():
            for run in runs:
                outcome = (
                    stack if isinstance(stack, Outcome) else steps.load(self.pool, run, stack, steps.Saved((), folder))
                )
                results.append(_result(label, run.load_on, run.id, outcome))
        return results

    def _show(self, checkpoint: Checkpoint, place: str, loaded: loading.Loaded) -> None:
        self.say(f"\nIts {len(loaded.leaves)} leaves:")
        for leaf in loaded.leaves[:LEAVES_SHOWN]:
            self.say(f"  {leaf['name']}: {leaf['dtype']}{leaf['shape']}")
        if len(loaded.leaves) > LEAVES_SHOWN:
            self.say(f"  and {len(loaded.leaves) - LEAVES_SHOWN} more")
        self.say(
            f"\nThis code loaded it in {place}, using {loaded.memory / 1e6:,.0f} MB above the worker's idle memory:\n"
        )
        self.say(loading.snippet(checkpoint, loaded.recipe))


def untried(stacks: Sequence[Stack], found: Sequence[Checkpoint]) -> Prepared:
    why = next(checkpoint.untrusted for checkpoint in found if checkpoint.untrusted)
    detail = f"not tried: {why}. A pickle can run code; if you trust its author, give --trust"
    return {stack.label: Outcome("unsupported", detail) for stack in stacks}


def with_shapes(checkpoint: Checkpoint, pool: Pool, environment: Environment) -> Checkpoint:
    """Orbax keeps its shapes inside its storage, where only its own library can read them."""
    loaded = loading.read(pool, checkpoint, environment, "1x1", "read_metadata")
    if loaded.outcome.verdict != "pass":
        raise UsageError(f"stack {environment.label} cannot read the metadata: {loaded.outcome.detail}")
    shapes = {leaf["name"].replace("/", "."): tuple(leaf["shape"]) for leaf in loaded.leaves}
    arrays = {
        name: Array(shapes.get(name.replace("/", "."), ()), array.parts) for name, array in checkpoint.arrays.items()
    }
    return replace(checkpoint, keys=tuple(shapes), arrays=arrays)


def resize_problems(checkpoint: Checkpoint, world: int) -> tuple[list[str], bool]:
    """The problems, and whether any of them stops or spoils a load. torch copes with uneven shards."""
    keys, shapes = list(resize.key_problems(checkpoint, world)), list(resize.shape_problems(checkpoint, world))
    return keys + shapes, bool(keys or (shapes and checkpoint.kind == "orbax"))


def as_results(stacks: Sequence[Stack], prepared: Prepared, results: Sequence[Result]) -> Results:
    infos = {stack.label: stack_info(stack, prepared.get(stack.label)) for stack in stacks}
    return Results(run=describe_run(), stacks=infos, results=tuple(results))


def _result(label: str, topology: Topology, name: str, outcome: Outcome) -> Result:
    fields = {"verdict": outcome.verdict, "detail": outcome.detail}
    return Result.model_validate(
        {"save": None, "save_on": None, "load": label, "load_on": topology, "kind": "check", "case": name, **fields}
    )
