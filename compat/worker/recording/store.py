# FORWARD
from .arrays import INLINE_BYTES
from .arrays import UNHASHED_BYTES
from .arrays import Store
