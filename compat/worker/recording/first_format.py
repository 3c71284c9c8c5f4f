# FORWARD
from .observer import FirstFormatObserver
