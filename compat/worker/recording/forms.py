# FORWARD
from .streaming import Storages
from .streaming import traits_of
from .streaming import form_of
