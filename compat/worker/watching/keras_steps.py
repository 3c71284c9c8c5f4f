"""Name the variables of a Keras model, and watch its steps on torch, where no optimiser of torch's takes part."""

from __future__ import annotations

import functools
import sys
from typing import Any

from ..checkpoints.leaves import leaves_of, path_text
from ..recording.arrays import is_tensor
from .recorder import RECORDER, WITH_ROWS, digest, guarded
from .surroundings import global_generators, note_surroundings
from .trace import Role


def variables_of(model: Any) -> list[tuple[Role, str, Any]]:
    """Return the role and the name of each variable, in the order in which a step on JAX gets their values.

    Keras numbers layers by how many the process has made, so a name goes by the variable's position instead.
    """
    groups: list[tuple[Role, str, Any]] = [
        ("weights", "trainable", model.trainable_variables),
        ("weights", "non-trainable", model.non_trainable_variables),
        ("optimizer", "optimizer", model.optimizer.variables),
        ("metric", "metric", model.metrics_variables),
    ]
    found: list[tuple[Role, str, Any]] = []
    for role, title, variables in groups:
        for number, variable in enumerate(variables):
            last = variable.path.rpartition("/")[2]
            special: dict[str, Role] = {"seed_generator_state": "random", "learning_rate": "schedule"}
            word = last if role == "weights" or last in special else last.rpartition("_")[2]
            found.append((special.get(last, role), f"{title} variable {number} ({word})", variable))
    return found


def watch_keras_on_torch(module: Any) -> None:
    make = module.TorchTrainer.make_train_function

    @functools.wraps(make)
    def make_watched(model: Any, *arguments: Any, **options: Any) -> Any:
        earlier, result = model.train_function, make(model, *arguments, **options)
        if (train := model.train_function) is not earlier:
            model.train_function = lambda data: _after_step(model, _before_step(model, data), train(data))
        return result

    module.TorchTrainer.make_train_function = make_watched


@guarded
def _before_step(model: Any, data: Any) -> dict[str, str]:
    from .torch_steps import rank_of_process

    trained = [variable.value.detach() for variable in model.trainable_variables]
    RECORDER.begin_step(lambda: (rank_of_process(), 1, "keras", sum(2 * each.numel() for each in trained)))
    RECORDER.note_sample(trained, sys.modules["torch"].numel)
    RECORDER.stop_if_ordered()
    for role, name, variable in variables_of(model):
        if RECORDER.orders.get("before"):
            RECORDER.record("before", role, name, variable.value)
        if role in ("random", "schedule"):
            RECORDER.note(role, name, digest(variable.value) if role == "random" else str(variable.value.item()))
    batch = {f"data.{path_text(keys)}": leaf for keys, leaf in leaves_of(data) if is_tensor(leaf) and leaf.ndim}
    for name, tensor in batch.items():
        RECORDER.note("data", name, digest(tensor))
        if WITH_ROWS:
            RECORDER.note_rows(name, list(map(digest, tensor.cpu())))
    if RECORDER.orders.get("surroundings"):
        note_surroundings(next(map(len, batch.values()), None))
    return global_generators()


@guarded
def _after_step(model: Any, generators: dict[str, str], logs: Any) -> Any:
    from .torch_steps import WATCHER

    for name, state in global_generators().items():
        if state != generators.get(name, state):
            RECORDER.note("random", name, generators[name])
    if WATCHER.thread.losses:  # the one in the logs is a mean over the epoch
        RECORDER.note_loss(sum(WATCHER.thread.losses))
    WATCHER.forget_forward_passes()
    for role, name, variable in variables_of(model):
        if role == "weights" and RECORDER.orders.get("after"):
            RECORDER.record("after", role, name, variable.value)
    RECORDER.end_update()
    return logs
