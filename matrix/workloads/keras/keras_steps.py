"""Save the Keras trainer step after step."""

import numpy as np
import stepping
from keras_trainer import Job
from resuming import start_values

REQUIRES = ["keras>=3"]
SHARES_RANKS = True


class Untrained(Job):
    def train(self, steps: int) -> None:
        """Make up the values, since each killed save would have to compile a real step again."""
        self.model.optimizer.build(self.model.trainable_weights)
        counter, *moments = self.model.optimizer.variables
        counter.assign(np.array(steps))
        for variable in (*self.model.weights, *moments):
            variable.assign(start_values(variable.shape, 10 + steps))


STEPPER = stepping.Stepper(Untrained)
save, load = STEPPER.save, STEPPER.load
