# FORWARD
from compat.planning.selection import select_searches, usual_stacks
