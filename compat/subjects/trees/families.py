# FORWARD
from compat.subjects.trees.hazards import GUARDS
from compat.subjects.trees.hazards import ONE_PROCESS
from compat.subjects.trees.hazards import JAX_TOPOLOGIES
from compat.subjects.trees.hazards import TORCH_TOPOLOGIES
from compat.subjects.trees.hazards import Route
from compat.subjects.trees.hazards import CaseFamily as Family
from compat.subjects.trees.hazards import INDEX
from compat.subjects.trees.hazards import FAMILIES
from compat.subjects.trees.hazards import IMPLIED
from compat.subjects.trees.hazards import MODES
