# FORWARD
from compat.judge.records import LONGEST_VALUE
from compat.judge.records import nodes
from compat.judge.records import shards_in
from compat.judge.records import is_hollow
from compat.judge.records import symptom_at
from compat.judge.records import show_path
from compat.judge.records import show
from compat.judge.records import scalar_value as scalar
