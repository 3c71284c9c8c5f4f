# FORWARD
from compat.model.files import MATRIX
from compat.model.files import cache_directory
