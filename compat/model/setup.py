"""A training setup is plain data: a trainer, the hazards that are switched on in it, and two topologies."""

from typing import Annotated, Literal

from pydantic import Field

from compat.model.files import Frozen
from compat.model.topology import Topology

# A workload gets a verdict for each part. Each part needs the ones before it.
Part = Literal["weights", "training", "continuation"]
PARTS: tuple[Part, ...] = ("weights", "training", "continuation")
# A move says how the topology changes. A rollback is a return to the stack that the run came from.
Move = Literal["same", "fewer", "more", "resplit", "rollback"]
USUAL_STEPS = 3
# The members of a registry with this name are models, which get answers of their own. Each is called TYPE.CLASS.
MODEL = "model"


class Setup(Frozen):
    trainer: str
    hazards: tuple[str, ...] = ()
    save_on: Topology = "1x1"
    load_on: Topology = "1x1"
    steps: Annotated[int, Field(ge=1, le=6)] = USUAL_STEPS  # before the save
    # These two are set if the setup stands for a workload, and empty if it was generated.
    workload: str | None = None
    move: Move | None = None

    @property
    def model(self) -> str:
        """Return the model of a workload's setup, if it is not the one that the trainer builds by itself."""
        members = (hazard.partition("=") for hazard in self.hazards)
        return next((member for registry, _, member in members if registry == MODEL and self.workload), "")

    @property
    def id(self) -> str:
        if self.model:
            return f"{self.workload}:{self.model}"
        if self.workload:
            return f"{self.workload}-{self.move}"
        name = f"{self.trainer}:{'+'.join(self.hazards) or 'plain'}"
        return name if self.steps == USUAL_STEPS else f"{name}@{self.steps}"
