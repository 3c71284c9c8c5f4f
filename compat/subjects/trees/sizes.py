# FORWARD
from compat.subjects.trees.generate import size_hazards_of as hazards_of
from compat.subjects.trees.generate import HUGE
from compat.subjects.trees.generate import HUGE_SHAPE
from compat.subjects.trees.generate import SMALL_JAX
from compat.subjects.trees.generate import SMALL_TORCH
from compat.subjects.trees.generate import ZARR3
from compat.subjects.trees.generate import SIZE_ROUTES
from compat.subjects.trees.generate import size_hazards_of
from compat.subjects.trees.generate import sized_cases
