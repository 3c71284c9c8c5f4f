# FORWARD
from compat.subjects.trees.variants import parts
from compat.subjects.trees.variants import even_unit
from compat.subjects.trees.variants import fit
from compat.subjects.trees.variants import on_topology
