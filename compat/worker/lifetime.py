# FORWARD
from .rank import forget_the_parent
from .rank import finish_as_at_exit
