# FORWARD
from compat.processes.pool import in_threads
from compat.processes.pool import in_background as meanwhile
