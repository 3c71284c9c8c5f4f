# FORWARD
from compat.stacks.project_files import USUAL_NAMES, stack_of, read_secrets_again, with_numbered_logins
