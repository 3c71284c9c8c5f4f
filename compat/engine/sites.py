# FORWARD
from compat.engine.faults import CallError
from compat.engine.faults import Caller
from compat.engine.faults import Site
from compat.engine.faults import directory_in
from compat.engine.faults import Sites
