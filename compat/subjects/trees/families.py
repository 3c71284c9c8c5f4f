# FORWARD
from compat.subjects.trees.hazards import JAX_TOPOLOGIES
from compat.subjects.trees.hazards import TORCH_TOPOLOGIES
