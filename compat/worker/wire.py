# FORWARD
from .messages import CAUSED_BY
from .messages import send
from .messages import receive
from .messages import storable
from .messages import shortened
