# FORWARD
from compat.processes.group import FROM_OUTSIDE
from compat.processes.group import Server
