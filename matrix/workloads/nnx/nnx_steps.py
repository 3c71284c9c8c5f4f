"""Save the Flax NNX trainer step after step."""

import stepping
from jax_training import to_devices
from made_up import make_up_state
from nnx_trainer import Job

REQUIRES = ["flax.nnx", "optax"]
SHARES_RANKS = True


class Untrained(Job):
    def train(self, steps: int) -> None:
        self.update(to_devices(make_up_state(self.items(), steps)))


STEPPER = stepping.Stepper(Untrained)
save, load = STEPPER.save, STEPPER.load
