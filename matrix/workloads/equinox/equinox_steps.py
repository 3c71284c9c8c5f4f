"""Save the Equinox trainer step after step."""

import stepping
from equinox_trainer import Job
from jax_training import to_devices
from made_up import make_up_state

REQUIRES = ["equinox", "optax"]
SHARES_RANKS = True


class Untrained(Job):
    def train(self, steps: int) -> None:
        self.model, self.state = to_devices(make_up_state((self.model, self.state), steps))


STEPPER = stepping.Stepper(Untrained)
save, load = STEPPER.save, STEPPER.load
