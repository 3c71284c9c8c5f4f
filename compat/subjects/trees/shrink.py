# FORWARD
from compat.subjects.trees.variants import shrink
