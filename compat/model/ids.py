# FORWARD
from compat.model.files import id_of
