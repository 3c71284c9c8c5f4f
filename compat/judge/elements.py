# FORWARD
from compat.judge.arrays import Tolerance
from compat.judge.arrays import same_number
from compat.judge.arrays import largest_errors
