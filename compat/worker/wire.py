# FORWARD
from .messages import CAUSED_BY
from .messages import storable
from .messages import shorten_error as shortened
