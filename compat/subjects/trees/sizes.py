# FORWARD
from compat.subjects.trees.generate import sized_cases
