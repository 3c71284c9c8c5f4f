"""Read the recipes of third-party trainers from matrix/trainers/, and describe what came of rehearsing one."""

import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from compat.model.errors import UsageError
from compat.model.files import MATRIX, Frozen, read_toml
from compat.model.rehearsal import Lost, Rehearsal

RECIPES = MATRIX / "trainers"


class Trainer(Frozen):
    """These commands start and restart a trainer. Its answer was found without `rehearse`, as `confirmed` tells."""

    title: str
    start: str
    restart: str
    answer: Literal["yes", "care", "no"]
    lost: tuple[Lost, ...] = ()
    shows: str = ""  # the rehearsal's remarks, or the last lines of a restart that fails, must hold this text
    confirmed: str = Field(min_length=1)

    def agrees_with(self, found: Rehearsal) -> bool:
        is_shown = self.shows in " ".join([*found.remarks, found.output])
        return is_shown and (found.answer, set(found.lost)) == (self.answer, set(self.lost))


class Recipe(Frozen):
    """A recipe says how to install one project from PyPI, make its inputs, and run its trainers."""

    format: Literal[1] = 1
    folder: Path
    package: str
    libraries: tuple[str, ...]  # the table gives their versions too
    python: str
    date: datetime.date
    needs: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    pins: dict[str, str]  # the versions with which the answers were confirmed
    prepare: str = ""
    variables: dict[str, str] = Field(default_factory=dict)
    trainers: dict[str, Trainer] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_pins(self) -> Self:
        if self.package not in self.pins:
            raise ValueError(f"pins must give the version of {self.package} with which the answers were confirmed")
        return self


class TrainerOutcome(Frozen):
    """This is what `rehearse` said of a third-party trainer, and with which versions."""

    name: str
    title: str
    package: str
    version: str = Field(default="", description="Empty if it was not installed")
    libraries: dict[str, str] = Field(default_factory=dict, description="The versions of the main ones beside it")
    python: str = ""
    date: datetime.date
    rehearsal: Rehearsal
    confirmed: str = Field(default="", description="How this answer was found without `rehearse`. Empty if it was not")
    recipe: str = Field(default="", description="An id of the recipe's files and of the choice of releases")


def read_recipes(folder: Path = RECIPES) -> dict[str, Recipe]:
    """Return the recipe of each trainer, by the trainer's name."""
    found: dict[str, Recipe] = {}
    for file in sorted(folder.glob("*/recipe.toml")):
        recipe = read_toml(file, Recipe, folder=file.parent.resolve())
        if twice := sorted(recipe.trainers.keys() & found.keys()):
            raise UsageError(f"{file} and the recipe in {found[twice[0]].folder} both name a trainer {twice[0]}")
        found |= dict.fromkeys(recipe.trainers, recipe)
    if not found:
        raise UsageError(f"{folder} holds no recipe; each is a folder in it with a recipe.toml")
    return found
