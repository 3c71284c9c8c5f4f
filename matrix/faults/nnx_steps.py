"""The Flax NNX trainer, saved step after step."""

import stepping
from nnx_trainer import Job

REQUIRES = ["flax.nnx", "optax"]
SHARES_RANKS = True
STEPPER = stepping.Stepper(Job)
save, load = STEPPER.save, STEPPER.load
