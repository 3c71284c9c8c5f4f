# FORWARD
from compat.stacks.requirements import (
    LIST_HEADING,
    lines_of,
    expand_includes as flattened,
    with_constraints,
    values_of,
    with_operator,
    as_requirements,
)
