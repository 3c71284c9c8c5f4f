# FORWARD
from compat.planning.request import Say, Prepared, prepare_stacks, build_stacks as built, environments_in, stack_info
