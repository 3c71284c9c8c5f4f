"""Save the plain torch trainer step after step."""

import stepping
from torch_trainer import Job

REQUIRES = ["torch.distributed.checkpoint.state_dict", "torch.distributed.tensor.parallel"]
SHARES_RANKS = True
STEPPER = stepping.Stepper(Job)
save, load = STEPPER.save, STEPPER.load
