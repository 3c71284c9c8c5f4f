"""Plan setups for the members of a library's registry, such as every optimiser, before the members are known.

A plan holds a pattern, such as `optimizer=*`. Only a stack can tell its members, so a run expands the pattern.
"""

from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from compat.model.files import revise
from compat.model.results import Cell
from compat.model.runtimes import RUNTIMES
from compat.model.setup import MODEL, Setup
from compat.stacks.catalog import pinned_labels
from compat.subjects.workloads import Registry, catalog

EVERY_MEMBER = "*"


def registries_of(family: str) -> dict[str, Registry]:
    """Return the registries by names such as `torch:optimizer`. None is tried between two frameworks."""
    save, load = family.split("-")
    trainers = (trainer for trainer in catalog().trainers.values() if save == load and family in trainer.families)
    return {f"{trainer.name}:{name}": each for trainer in trainers for name, each in trainer.registries.items()}


def workloads_with_models() -> list[str]:
    return [name for name, each in catalog().workloads.items() if MODEL in catalog().trainers[each.trainer].registries]


def registry_setups(family: str, asked: Iterable[str]) -> Iterator[Setup]:
    """Yield the setups for names such as `torch:optimizer`, which means every member, or `torch:optimizer=NAdam`."""
    registries = registries_of(family)
    for name, _, member in (text.partition("=") for text in asked):
        trainer, _, argument = name.partition(":")
        for beside in registries[name].beside if name in registries else ():
            hazards, on = (f"{argument}={member or EVERY_MEMBER}", *beside), registries[name].on
            setup = Setup(trainer=trainer, hazards=hazards, save_on=on, load_on=on)
            owners = [each for each in workloads_with_models() if catalog().workloads[each].trainer == trainer]
            yield revise(setup, workload=owners[0], move="same") if argument == MODEL else setup


def swept_setups(family: str) -> Iterator[Setup]:
    registries = registries_of(family).items()
    return registry_setups(family, (f"{name}={member}" for name, each in registries for member in each.swept))


def pattern_of(setup: Setup) -> tuple[Registry, str] | None:
    """Return the registry and the hazard of a setup that stands for several members."""
    hazard = next((name for name in setup.hazards if EVERY_MEMBER in name), None)
    return (catalog().trainer_of(setup).registries[hazard.partition("=")[0]], hazard) if hazard else None


def expand(setup: Setup, pattern: str, members: Iterable[str]) -> list[Setup]:
    argument = pattern.partition("=")[0]
    hazards = (hazard for member in members if fnmatchcase(hazard := f"{argument}={member}", pattern))
    return [revise(setup, hazards=tuple(new if old == pattern else old for old in setup.hazards)) for new in hazards]


def is_due(registry: Registry, cell: Cell, planned: Collection[Cell]) -> bool:
    """Say whether a registry runs in a cell.

    A plan with all named stacks of a framework takes each stack by itself, to the next, and to the newest.
    """
    labels = next((each for each in map(pinned_labels, RUNTIMES) if cell[0] in each), [])
    if cell[1] not in labels or not all((save, load) in planned for save in labels for load in labels):
        return True
    save, load = map(labels.index, cell)
    older, newer = sorted((save, load))
    return (save <= load or registry.both_ways) and (newer - older <= 1 or newer == len(labels) - 1)
