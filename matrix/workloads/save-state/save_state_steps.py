"""Save accelerate's state step after step, and resume from what the folder holds."""

import stepping
from save_state_trainer import Job

REQUIRES = ["accelerate", "safetensors.torch"]
STEPPER = stepping.Stepper(Job)
save, load = STEPPER.save, STEPPER.load
