# FORWARD
from compat.findings.expectations import Cure, Expectation, Where, has_feature, read_expectations, read_own_expectations
from compat.findings.known import known_findings as shipped_expectations
