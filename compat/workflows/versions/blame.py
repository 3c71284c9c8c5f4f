# FORWARD
from compat.workflows.responsible import (
    SUSPECTS,
    Probe,
    Versions,
    ResolvedStack as Side,
    responsible_packages as responsible,
)
