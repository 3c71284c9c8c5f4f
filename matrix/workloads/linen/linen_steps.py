"""Save the Flax Linen trainer step after step."""

import stepping
from linen_trainer import Job
from made_up import make_up_state

REQUIRES = ["flax.linen", "flax.jax_utils", "optax"]
SHARES_RANKS = True


class Untrained(Job):
    def train(self, steps: int) -> None:
        self.state = self.on_devices(make_up_state(self.one_copy(), steps))


STEPPER = stepping.Stepper(Untrained)
save, load = STEPPER.save, STEPPER.load
