# FORWARD
from compat.subjects.setups import TrainingSubject
