"""The Keras trainer, saved step after step."""

import stepping
from keras_trainer import Job

REQUIRES = ["keras>=3"]
SHARES_RANKS = True
STEPPER = stepping.Stepper(Job)
save, load = STEPPER.save, STEPPER.load
