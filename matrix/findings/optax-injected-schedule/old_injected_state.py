"""Load into the state that optax 0.1 had, and give each injected schedule the optimizer's count."""

from pathlib import Path
from typing import Any

import linen_trainer
import optax
import resuming
from jax.tree_util import tree_map

REQUIRES = ["flax.linen", "flax.jax_utils", "optax"]


class Job(linen_trainer.Job):
    def read(self, directory: Path, weights_only: bool) -> None:
        new = self.state["training"]["opt_state"]
        self.state["training"]["opt_state"] = optax.InjectHyperparamsState(new.count, new.hyperparams, new.inner_state)
        super().read(directory, weights_only)
        old = self.state["training"]["opt_state"]
        counts = tree_map(lambda _: old.count, new.hyperparams_states)
        self.state["training"]["opt_state"] = new._replace(**old._asdict(), hyperparams_states=counts)

    def training(self) -> Any:
        return {path: leaf for path, leaf in super().training().items() if "hyperparams_states" not in path}


PROGRAM = resuming.Program(Job)
save, load, TOLERANCE = PROGRAM.save, PROGRAM.load, PROGRAM.tolerance
