# FORWARD
from compat.judge.differences import RULES
from compat.judge.differences import disagreements
from compat.judge.differences import worst_difference
