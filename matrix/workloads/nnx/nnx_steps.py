"""Save the Flax NNX trainer step after step."""

import stepping
from jax_training import placed
from made_up import as_after
from nnx_trainer import Job

REQUIRES = ["flax.nnx", "optax"]
SHARES_RANKS = True


class Untrained(Job):
    def train(self, steps: int) -> None:
        self.update(placed(as_after(self.items(), steps)))


STEPPER = stepping.Stepper(Untrained)
save, load = STEPPER.save, STEPPER.load
