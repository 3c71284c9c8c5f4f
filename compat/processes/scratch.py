# FORWARD
from compat.processes.folders import quick_place
from compat.processes.folders import scratch_folder
