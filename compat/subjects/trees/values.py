# FORWARD
from compat.subjects.trees.source import KEY_WORDS
from compat.subjects.trees.source import leaf_values
