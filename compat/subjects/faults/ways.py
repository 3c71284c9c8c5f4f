# FORWARD
from compat.subjects.workloads import SEALED as SAFE, SEALING_CODE as SAFE_CODE, catalog
