# FORWARD
from compat.stacks.uv import find_python
