"""In accelerate 0.32 and 0.33, load_state raises a KeyError for a checkpoint of an earlier release."""

import sys

from accelerate import Accelerator

step, directory = sys.argv[1:]
if step == "save":
    Accelerator(cpu=True).save_state(directory)
else:
    Accelerator(cpu=True).load_state(directory)
