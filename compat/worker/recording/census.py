# FORWARD
from .streaming import remark_on
