# FORWARD
from .points import MIXED
from .points import LOST
from .points import UNSAID
from .points import BLOCKED
from .points import NOT_BACK
from .points import UNNOTICED
from .points import FATAL
