# FORWARD
from compat.processes.pool import Item
from compat.processes.pool import Made
from compat.processes.pool import in_threads
from compat.processes.pool import meanwhile
