# FORWARD
from compat.subjects.trees.generate import ALIKE
from compat.subjects.trees.generate import MANY
from compat.subjects.trees.generate import trees
