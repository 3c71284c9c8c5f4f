# FORWARD
from compat.findings.script import download_pieces
