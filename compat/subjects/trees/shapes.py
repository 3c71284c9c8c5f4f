# FORWARD
from compat.subjects.trees.generate import NAMES
from compat.subjects.trees.generate import SCALARS
from compat.subjects.trees.generate import STRINGS
from compat.subjects.trees.generate import ALIKE
from compat.subjects.trees.generate import MANY
from compat.subjects.trees.generate import LARGE
from compat.subjects.trees.generate import MANY_LEAVES
from compat.subjects.trees.generate import trees
