"""The Flax Linen trainer, saved step after step."""

import stepping
from linen_trainer import Job

REQUIRES = ["flax.linen", "flax.jax_utils", "optax"]
SHARES_RANKS = True
STEPPER = stepping.Stepper(Job)
save, load = STEPPER.save, STEPPER.load
