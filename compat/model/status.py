# FORWARD
from compat.model.results import exit_status
from compat.model.results import has_tested_something as says_something
