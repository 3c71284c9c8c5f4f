# FORWARD
from compat.judge.arrays import Tolerance
from compat.judge.arrays import same_elements
from compat.judge.arrays import same_number
from compat.judge.arrays import show_pair
from compat.judge.arrays import largest_errors
from compat.judge.arrays import both_special
from compat.judge.arrays import is_number
from compat.judge.arrays import is_float
