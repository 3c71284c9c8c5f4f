# FORWARD
from compat.subjects.workloads import Arguments, Hazard, Trainer, catalog
