# FORWARD
from compat.processes.group import Server
