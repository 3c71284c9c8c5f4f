# FORWARD
from .damage import names_under
from .damage import counterpart
from .damage import damage_file as do_harm
