# FORWARD
from .arrays import is_tensor
from .arrays import quantized_parts
from .arrays import record_tensor
from .arrays import bytes_of_tensor
