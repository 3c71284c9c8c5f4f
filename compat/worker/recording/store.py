# FORWARD
from .arrays import INLINE_BYTES
from .arrays import ShardStore as Store
