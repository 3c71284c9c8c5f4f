# FORWARD
from compat.stacks.lock_files import NAMES, Table, lock_of, read_lock, check_fresh, not_a_known_lock
