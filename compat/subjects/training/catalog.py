"""The trainers, their hazards and the workloads, as matrix/trainers.toml lists them."""

import functools
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from compat.model.errors import UsageError
from compat.model.files import Frozen, read_toml
from compat.model.locations import MATRIX
from compat.model.setup import PARTS, Move, Part, Setup
from compat.model.topology import Topology

Arguments = dict[str, bool | int | str]


class Hazard(Frozen):
    both: Arguments = Field(alias="set")  # for the trainer's `save` and `load`
    load: Arguments = Field(default_factory=dict)  # where `load` gets others
    requires: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()  # hazards that it makes no sense with, although they set other arguments
    pitfall: bool = False  # many people write it, but the library does not document it, or warns against it
    own_ranks: bool = False  # its load can change the process for good, so those ranks serve no other


class Trainer(Frozen):
    file: str
    families: tuple[str, ...]
    topologies: tuple[Topology, ...] = ()  # for generated setups; a repeated one comes up more often
    defaults: Arguments = Field(default_factory=dict)  # spelt out, so that an expectation can name them
    hazards: dict[str, Hazard] = Field(default_factory=dict)
    draws: bool = False  # it takes `draw`, to report the next random numbers too
    is_loader: bool = False  # it takes no steps, and resumes on the topology that it stopped on
    every_pair: bool = False  # its setups are so cheap that each pair of hazards gets a turn

    def go_together(self, one: str, other: str) -> bool:
        first, second = self.hazards[one], self.hazards[other]
        agree = all(second.both.get(name, value) == value for name, value in first.both.items())
        return one != other and agree and one not in second.unless and other not in first.unless


class Variant(Frozen):
    """Something that many users of a workload have and our trainer has not, and with which a known finding shows."""

    says: str  # the sentence that an answer gives for it
    breaks: Part | None = None  # none, if it is the save that fails


class Workload(Frozen):
    title: str
    model: str  # as an answer names it
    # A measurement holds for the very release of the first. All of them must be there for the workload to exist.
    libraries: tuple[str, ...] = Field(min_length=1)
    helpers: tuple[str, ...] = ()  # further packages of which an answer says if they differ from the measured ones
    trainer: str
    hazards: tuple[str, ...] = ()
    parts: tuple[Part, ...] = PARTS
    resplit: str | None = None  # the hazard that splits it otherwise on the same topology
    rollback: bool = False
    variants: dict[str, Variant] = Field(default_factory=dict)  # by the id of the finding


class Catalog(Frozen):
    format: Literal[1] = 1
    moves: dict[str, dict[Move, tuple[Topology, Topology]]]
    workloads: dict[str, Workload]
    trainers: dict[str, Trainer]

    def trainer_of(self, setup: Setup) -> Trainer:
        trainer = self.trainers.get(setup.trainer)
        known = trainer and set(setup.hazards) <= set(trainer.hazards) and setup.workload in (None, *self.workloads)
        if not (trainer and known):
            raise UsageError(f"this ckpt-compat has no training setup {setup.id}")
        return trainer

    def workload_setups(self, family: str) -> Iterator[Setup]:
        for name, workload in self.workloads.items():
            if family not in self.trainers[workload.trainer].families:
                continue
            moves = {move: (workload.hazards, on) for move, on in self.moves[family].items()}
            if workload.resplit:
                moves["resplit"] = (*workload.hazards, workload.resplit), self.moves[family]["same"]
            if workload.rollback:
                moves["rollback"] = moves["same"]
            for move, (hazards, on) in moves.items():
                yield Setup(
                    trainer=workload.trainer, hazards=hazards, save_on=on[0], load_on=on[1], workload=name, move=move
                )


@functools.cache
def catalog() -> Catalog:
    return read_toml(MATRIX / "trainers.toml", Catalog)
