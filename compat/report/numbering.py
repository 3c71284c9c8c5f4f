# FORWARD
from compat.report.page_data import Numbering as Numbering
