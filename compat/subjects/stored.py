"""Read the smallest subject in each known finding's folder. Every run replays those."""

from compat.model.files import read_toml
from compat.model.locations import MATRIX
from compat.model.setup import Setup
from compat.subjects.subject import Subject
from compat.subjects.training.subject import TrainingSubject
from compat.subjects.trees.subject import TreeSubject, read_case

FINDINGS = MATRIX / "findings"


def stored_cases() -> dict[str, TreeSubject]:
    return {path.parent.name: read_case(path) for path in sorted(FINDINGS.glob("*/case.json"))}


def stored_setups() -> dict[str, Setup]:
    return {path.parent.name: read_toml(path, Setup) for path in sorted(FINDINGS.glob("*/setup.toml"))}


def stored_subjects() -> dict[str, Subject]:
    """Return the cases and the setups by the id of their finding."""
    return {**stored_cases(), **{name: TrainingSubject(setup) for name, setup in stored_setups().items()}}
