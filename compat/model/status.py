# FORWARD
from compat.model.results import exit_status
from compat.model.results import says_something
