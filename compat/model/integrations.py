# FORWARD
from compat.model.case import TreeFormat as Integration
from compat.model.case import TREE_FORMATS as INTEGRATIONS
from compat.model.case import format_named as integration_of
