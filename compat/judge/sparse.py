# FORWARD
from compat.judge.arrays import _align_entries as side_by_side
