# FORWARD
from compat.subjects.trees.variants import SMALL_TOPOLOGIES
from compat.subjects.trees.variants import shrink
from compat.subjects.trees.variants import LEAF_CHANGES
