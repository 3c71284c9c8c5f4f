# FORWARD
from compat.report.terminal import Progress as Progress
from compat.report.terminal import LINE_EVERY_SECONDS as LINE_EVERY_SECONDS
