"""These small trainers save a described state, and resume from any conversion of it with the libraries' own calls.

A stack runs `resumers.py save` or `resumers.py resume`, with a list of descriptions on its standard input.
"""

import collections
import importlib.util
import json
import sys
from pathlib import Path


def described(node):
    """Return all that a program can tell of a state: each type, key and value."""
    if isinstance(node, dict):
        return [type(node).__name__, sorted([repr(key), described(child)] for key, child in node.items())]
    if isinstance(node, (list, tuple)):
        return [type(node).__name__, *map(described, node)]
    if hasattr(node, "dtype") and str(node.dtype).startswith("key<"):
        return [str(node.dtype), sys.modules["jax"].random.key_data(node).tolist()]
    return [type(node).__name__, str(getattr(node, "dtype", "")), repr(getattr(node, "tolist", lambda: node)())]


def evaluated(source, array):
    return eval(source, {"array": array, **vars(collections)})


class TorchTrainer:
    def __init__(self, case, seed):
        import torch

        self.torch, nn, schedules = torch, torch.nn, torch.optim.lr_scheduler
        torch.manual_seed(seed)
        extra = {
            "nothing": nn.Identity,
            "batch norm": lambda: nn.BatchNorm1d(3),
            "observer": lambda: torch.ao.quantization.MinMaxObserver(eps=2**-12),
        }[case["layer"]]
        self.model = nn.Sequential(nn.Linear(3, 3), extra(), nn.Linear(3, 3))
        if case["tied"]:
            self.model[2].weight = self.model[0].weight
        name, _, momentum = case["optimizer"].partition(" ")
        self.optimizer = getattr(torch.optim, name)(self.model.parameters(), 0.1, *[0.9] * bool(momentum))
        steps = lambda: schedules.MultiStepLR(self.optimizer, [1, 4, 4], 0.5)  # noqa: E731
        self.schedule = {
            "steps": steps,
            "cosine": lambda: schedules.CosineAnnealingLR(self.optimizer, 9),
            "chained": lambda: schedules.ChainedScheduler([steps(), schedules.ExponentialLR(self.optimizer, 0.9)]),
        }[case["schedule"]]()
        self.extra = evaluated(case["extra"], lambda n: torch.full((2,), float(n + seed)))

    def train(self, steps):
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.model(self.torch.arange(6.0).reshape(2, 3).cos()).square().mean().backward()
            self.optimizer.step()
            self.schedule.step()

    def state(self):
        parts = {name: getattr(self, name).state_dict() for name in ("model", "optimizer", "schedule")}
        return {**parts, "extra": self.extra}

    def save(self, path, case):
        import torch.distributed.checkpoint as dcp

        self.train(3)
        dcp.save(self.state(), checkpoint_id=path) if case["format"] == "dcp" else self.torch.save(self.state(), path)

    def resume(self, path, case):
        import torch.distributed.checkpoint as dcp

        if path.is_dir():
            self.train(1)  # so that the optimiser has a state to be filled
            dcp.load(state := self.state(), checkpoint_id=path)
        else:
            state = self.torch.load(path, weights_only=False)
        for name in ("model", "optimizer", "schedule"):
            getattr(self, name).load_state_dict(state[name])
        self.train(3)
        return described([dict(self.model.state_dict()), self.optimizer.param_groups[0]["lr"], state["extra"]])


class OrbaxTrainer:
    def __init__(self, case, seed):
        import jax
        import optax
        import orbax.checkpoint as ocp

        self.ocp, self.case = ocp, case
        params = {case["module"]: {"w": jax.numpy.full(2, 1.0 + seed)}}
        self.state = {"params": params, "opt": optax.adam(0.1).init(params)}
        self.state["extra"] = evaluated(case["extra"], lambda n: jax.numpy.full(2, n + seed))
        self.state |= {"key": jax.random.key(seed, impl=case["key"])} if case["key"] else {}

    def manager(self, path, **more):
        best = {"best_fn": lambda metrics: metrics["eval/loss"]} if self.case["metrics"] else {}
        naming = {"step_prefix": self.case["prefix"], "step_format_fixed_length": self.case["digits"]}
        options = self.ocp.CheckpointManagerOptions(**best, **naming)
        return self.ocp.CheckpointManager(path.absolute(), options=options, **more)

    def save(self, path, case):
        args, notes = self.ocp.args.StandardSave(self.state), {"data/a.rec": 7} if case["metadata"] else None
        if case["items"]:
            args = self.ocp.args.Composite(state=args, seen=self.ocp.args.JsonSave({"data/a.rec": [1, None], "3": {}}))
        with self.manager(path, metadata=notes) as manager:
            for step in (1, 2):
                manager.save(step, args=args, metrics={"eval/loss": step}, custom_metadata=notes)

    def resume(self, path, case):
        manager, args = self.manager(path), self.ocp.args.StandardRestore(self.state)
        step = manager.latest_step()
        into = self.manager(path).restore(step, args=self.ocp.args.Composite(state=args) if case["items"] else args)
        notes = [manager.metadata().custom_metadata, manager.metadata(step).custom_metadata, manager.metrics(step)]
        return described([step, manager.best_step(), notes, dict(manager.restore(step).items()), dict(into.items())])


def main(action):
    trainer = OrbaxTrainer if importlib.util.find_spec("jax") else TorchTrainer
    outcomes = []
    for case in json.load(sys.stdin):
        try:
            outcomes.append(getattr(trainer(case, int(action == "resume")), action)(Path(case["path"]), case))
        except Exception as error:
            outcomes.append(f"{type(error).__name__}: {error}")
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1])
