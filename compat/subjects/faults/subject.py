# FORWARD
from compat.subjects.fault_search import FaultSubject, FaultSearch as Search
