# FORWARD
from compat.stacks.requirements import (
    BUILD,
    JAX_EXTRA,
    BUILD_INDEX,
    BUILD_FILE,
    PUBLIC_BUILDS,
    PLUGIN,
    DRIVER,
    UsualBuilds as Swapped,
    requirement_in,
    wheel_version,
    with_usual_builds,
)
