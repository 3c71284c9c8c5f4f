"""The Equinox trainer, saved step after step."""

import stepping
from equinox_trainer import Job

REQUIRES = ["equinox", "optax"]
SHARES_RANKS = True
STEPPER = stepping.Stepper(Job)
save, load = STEPPER.save, STEPPER.load
