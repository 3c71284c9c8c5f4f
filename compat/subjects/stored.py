"""The smallest subject of each known finding, which every run replays."""

from compat.subjects.subject import Subject
from compat.subjects.training.catalog import stored_setups
from compat.subjects.training.subject import TrainingSubject
from compat.subjects.trees.subject import stored_cases


def stored_subjects() -> dict[str, Subject]:
    """By the finding's id."""
    return {**stored_cases(), **{name: TrainingSubject(setup) for name, setup in stored_setups().items()}}
