# FORWARD
from compat.workflows.bisect import (
    UNTRIED,
    FirstChange as Boundary,
    candidates,
    Bisection,
    finding_subject,
    finding_subjects,
    first_change,
)
