# FORWARD
from compat.judge.arrays import side_by_side
