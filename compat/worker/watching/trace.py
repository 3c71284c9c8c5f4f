"""Define what a watched process writes of each step, and what it and the host say to each other between steps."""

from __future__ import annotations

from typing import Literal, TypedDict

from ..records import Record

# This variable names the launch's folder. It holds the host's socket, and takes each process's trace.
FOLDER_VARIABLE = "CKPT_COMPAT_REHEARSAL"
# With this one set, each row of a batch gets a digest of its own.
ROWS_VARIABLE = "CKPT_COMPAT_REHEARSAL_ROWS"
SOCKET, IMPORTED, FAILED = "socket", "imported", "failed"

Role = Literal[
    "weights",
    "partition",  # one rank's flat part of the weights or the moments, which has no name in the model
    "helper",  # the weights of a module that is called, and that no optimiser trains
    "optimizer",
    "mirror",  # it is shaped like the weights, and is carried from step to step: a moment, or else an average
    "carried",  # anything else that is carried from step to step
    "counter",
    "metric",  # it is only shown, and no step depends on it
    "schedule",
    "scheduler",  # the position of a learning-rate scheduler
    "forecast",  # the learning rates that a scheduler would go on to give
    "data",
    "witness",  # an array of the training loop that is as long as the batch
    "loop batch",  # one that is named as batches and labels are, which no module may be given
    "random",  # the step's forward pass draws from it
    "generator",  # any other random state in reach of the loop
    "mode",  # whether the model is in training mode
    "sample",  # a few of the weights, which stand for all of them in the steps that are not recorded whole
]


class Entry(TypedDict, total=False):
    """An entry is one line of a trace. The entries of one step add up."""

    roles: dict[str, Role]  # a later role replaces an earlier one, in all steps
    values: dict[str, str]  # a number as text, or a digest
    rows: dict[str, list[str]]  # a digest of each row of a batch, to compare batches that are split differently
    losses: list[float]
    before: dict[str, Record]  # the whole state as the step finds it
    after: dict[str, Record]  # the trained weights as it leaves them


class Trainer(TypedDict):
    """A process introduces itself with this at its first step."""

    rank: int
    devices: int
    python: str
    framework: str  # the library whose cures fit, such as `lightning`
    trained_bytes: int
    trace: str  # the name of its file


class Pause(TypedDict, total=False):
    """A process sends this, and waits for its orders."""

    at: Literal["begin", "end", "stop"]
    step: int
    busy: bool  # other threads or processes of it are at work, so a save may be under way
    trainer: Trainer


class Orders(TypedDict, total=False):
    before: bool
    after: bool
    settings: bool
    surroundings: bool  # the witnesses and the generators, which take long to find
    spill: str  # keep the values of whole states in this folder, and not just their hashes
    settle: bool  # after the update, let the work in the background finish, and pause again
    hold_file_calls: bool
    stop: bool
