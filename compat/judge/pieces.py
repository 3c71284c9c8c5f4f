# FORWARD
from compat.judge.records import Array
from compat.judge.records import BLOCK_ELEMENTS
from compat.judge.records import Region
from compat.judge.records import Piece
from compat.judge.records import as_pieces as whole
from compat.judge.records import pieces_of
from compat.judge.records import is_hashed
from compat.judge.records import shards_of
from compat.judge.records import values_of
from compat.judge.records import is_covered
from compat.judge.records import overlap
from compat.judge.records import extent
