# FORWARD
from compat.model.case import Integration
from compat.model.case import INTEGRATIONS
from compat.model.case import integration_of
