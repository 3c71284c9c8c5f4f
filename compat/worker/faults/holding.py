# FORWARD
from .file_calls import hold_file_calls
from .file_calls import check_in
from .file_calls import HeldCall
from .file_calls import next_held
