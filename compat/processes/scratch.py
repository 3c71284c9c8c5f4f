# FORWARD
from compat.processes.folders import PREFIX
from compat.processes.folders import MEMORY
from compat.processes.folders import MEMORY_NEEDED
from compat.processes.folders import MARK
from compat.processes.folders import quick_place
from compat.processes.folders import scratch_folder
