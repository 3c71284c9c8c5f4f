"""Watch which adapters of a checkpoint Hugging Face's Trainer asks PEFT to load.

The checkpoint does not hold the base model, so the Trainer's own loading code runs on a stand-in, and needs no PEFT.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from .trainer_resume import answer_of, or_not_examined, trainer_load


class RecordingModel(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    """This has the methods of a PeftModel that a resume calls, and only notes what it is given."""

    def __init__(self, step: Path) -> None:
        super().__init__()
        folders = sorted((file.parent.relative_to(step) for file in step.rglob("adapter_config.json")), key=str)
        self.peft_config = dict.fromkeys(folder.as_posix() if folder.parts else "default" for folder in folders)
        self.set_adapter(next(iter(self.peft_config), "default"))
        self.step = step
        self.loaded: list[tuple[str, str]] = []
        self.other_weights = 0

    def set_adapter(self, adapter_name: str, *_: Any, **__: Any) -> None:
        self.active_adapter, self.active_adapters = adapter_name, [adapter_name]

    def load_adapter(self, model_id: str, adapter_name: str, *_: Any, subfolder: str | None = None, **__: Any) -> Any:
        self.loaded.append((os.path.relpath(Path(model_id, subfolder or ""), self.step), adapter_name))
        return super().load_state_dict({})

    def load_state_dict(self, state_dict: Mapping[str, Any], *_: Any, **__: Any) -> Any:
        self.other_weights += len(state_dict)
        return super().load_state_dict({})


def ask_which_adapters_resume(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield one key, which is the JSON of what was seen. `path` is the step's trainer_state.json."""
    return answer_of(_watch_resume, path)


def _watch_resume(path: Path, scratch: Path) -> dict[str, Any]:
    model = RecordingModel(path.parent)
    _, load = trainer_load(model, scratch)
    as_peft_model = mock.patch("transformers.trainer._is_peft_model", lambda each: each is model)
    # An error here may be the stand-in's doing, so it says nothing against the checkpoint.
    with or_not_examined("its Trainer fails on a stand-in for the model"), as_peft_model:
        load(str(path.parent))
    return {"loaded": model.loaded, "other_weights": model.other_weights}
