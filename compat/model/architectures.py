"""Read which model a user means: a `model_type` of transformers, or a config.json that names one."""

import functools
import re
from pathlib import Path

from pydantic import ConfigDict, Field

from compat.model.errors import UsageError
from compat.model.files import Frozen, read_json

TYPE = r"^[A-Za-z0-9][\w-]*$"


class ModelConfig(Frozen):
    model_config = ConfigDict(extra="ignore")

    model_type: str = Field(pattern=TYPE)
    architectures: list[str] | None = None


class Architecture(Frozen):
    type: str
    classes: tuple[str, ...] = ()  # those that its config.json names

    def among(self, members: list[str]) -> list[str]:
        """Return the measured TYPE.CLASS names that speak for it: its own class, or else every class of its type."""
        of_type = [each for each in members if type_of(each) == type_of(self.type + ".")]
        return [each for each in of_type if each.partition(".")[2] in self.classes] or of_type


@functools.cache
def type_of(member: str) -> str:
    """Return a member's type, spelt so that `Qwen2-VL` and `qwen2_vl` are the same."""
    return member.partition(".")[0].lower().replace("-", "_")


def read_model(text: str) -> Architecture:
    """Take a type, a config.json, or a folder that holds one. A folder without one does not hide a type."""
    path = Path(text).expanduser()
    file = path / "config.json" if path.is_dir() else path
    if file.is_file():
        config = read_json(file, ModelConfig)
        return Architecture(type=config.model_type, classes=tuple(config.architectures or ()))
    if re.fullmatch(TYPE, text):
        return Architecture(type=text)
    raise UsageError(f"--model takes a model_type such as llama, a config.json or its folder; there is no {file}")
