# FORWARD
from .damage import copy_job
