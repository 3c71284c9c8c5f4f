# FORWARD
from compat.subjects.scenario import ScenarioRun, scenario_run
