# FORWARD
from .streaming import BLOCK
from .streaming import remark_on
