# FORWARD
from .observer import plain_text
from .observer import set_text
from .observer import without_numpy
