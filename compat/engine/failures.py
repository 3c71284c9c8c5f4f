# FORWARD
from compat.engine.steps import outcome_of
from compat.engine.steps import broken_contract
from compat.engine.steps import _explain_stored_path as told_of_the_move
