"""Save the Equinox trainer step after step."""

import stepping
from equinox_trainer import Job
from jax_training import placed
from made_up import as_after

REQUIRES = ["equinox", "optax"]
SHARES_RANKS = True


class Untrained(Job):
    def train(self, steps: int) -> None:
        self.model, self.state = placed(as_after((self.model, self.state), steps))


STEPPER = stepping.Stepper(Untrained)
save, load = STEPPER.save, STEPPER.load
