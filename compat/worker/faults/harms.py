# FORWARD
from .damage import names_under
from .damage import name_at
from .damage import counterpart
from .damage import do_harm
