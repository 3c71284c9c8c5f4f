# FORWARD
from . import Context
from . import success as returned
