# FORWARD
from compat.judge.ranks import describe_mixture as mixture
