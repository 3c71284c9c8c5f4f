# FORWARD
from compat.subjects.setup_generation import generate_setups, turns_of, hazards_of
