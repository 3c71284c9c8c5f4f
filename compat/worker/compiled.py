# FORWARD
from .calls.scenario import FIRST_SOUND_JAX
from .calls.scenario import share_compiled_programs
