# FORWARD
from .calls.scenario import share_compiled_programs
