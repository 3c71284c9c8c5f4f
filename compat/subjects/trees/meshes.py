# FORWARD
from compat.subjects.trees.generate import AXIS_NAMES
from compat.subjects.trees.generate import sides
from compat.subjects.trees.generate import placements
