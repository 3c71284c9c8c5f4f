# FORWARD
from compat.judge.trees import LOSSY_CAST
from compat.judge.trees import TARGET_IGNORED
from compat.judge.trees import WRONG_PLACEMENT
