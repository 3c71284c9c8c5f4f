# FORWARD
from compat.judge.ranks import Leaves
from compat.judge.ranks import mixture
