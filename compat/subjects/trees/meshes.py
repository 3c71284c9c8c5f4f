# FORWARD
from compat.subjects.trees.generate import sides
from compat.subjects.trees.generate import placements
