# FORWARD
from . import Context
from . import returned
