# FORWARD
from compat.report.contents import Report as Report
