# FORWARD
from compat.model.files import PACKAGE
from compat.model.files import WORKER
from compat.model.files import MATRIX
from compat.model.files import PUBLISHED
from compat.model.files import cache_directory
