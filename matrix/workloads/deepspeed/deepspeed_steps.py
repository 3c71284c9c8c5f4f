"""Save DeepSpeed's engine step after step, and resume from the tag that `latest` names."""

import stepping
from deepspeed_trainer import Job

REQUIRES = ["deepspeed.runtime.zero.stage3", "deepspeed.ops.__compatible_ops__", "torch._inductor.compile_fx"]
SHARES_RANKS = True
STEPPER = stepping.Stepper(Job)
save, load = STEPPER.save, STEPPER.load
