# FORWARD
from .arrays import is_jax_array
from .arrays import record_jax_array
