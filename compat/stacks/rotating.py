# FORWARD
from compat.stacks.environments import RotatingEnvironment
