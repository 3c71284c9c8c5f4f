"""The optimisers and schedules come from the libraries, and the loss of any one's state shows."""

import json
from pathlib import Path

import pytest

from compat.findings.expectations import read_expectations
from compat.model.files import MATRIX
from compat.model.setup import Setup
from compat.planning.plan import read_plan
from compat.subjects.registries import registry_setups
from compat.subjects.scenario import scenario_run
from compat.subjects.setups import TrainingSubject
from compat.subjects.subject import Trial
from compat.workflows.members import expand_patterns

TORCH = "torch2.13"
RELEASED_PLAN = Path(__file__).parents[1] / "released/e763f18/plan.json"
RELEASED_HAZARDS = {
    "torch": """tied frozen frozen-mid-run unused buffers weight-norm bfloat16 autocast compiled recomputed sgd momentum
        amsgrad nadam adagrad rmsprop adafactor tensor-lr two-groups empty-group ema cosine warm-up one-cycle sequential
        plateau sharded tensor hybrid fsdp-tensor fsdp-to-tensor to-ddp flattened ignore-frozen offloaded async-save
        full-state broadcast rank-0-only torch-save old-container protocol-4 mmap numpy-state assign ddp-prefix
        rank-files schedule-after-load schedule-alone last-epoch sequential-last-epoch reordered compile-prefix""",
    "linen": """tied frozen unused buffers bfloat16 bfloat16-moments sgd adafactor rmsprop masked-chain accumulation
        injected injected-schedule ema if-finite schedule pmap pmap-to-jit other-split msgpack pickled-numpy
        pickled-jax""",
}
PLANTED = """
import sys
sys.path[:0] = {folders}
import resuming
import {trainer} as trainer
SHARES_RANKS = True
class Job(trainer.Job):
{methods}
PROGRAM = resuming.Program(Job)
TOLERANCE = PROGRAM.tolerance
def save(directory, **how):
    return PROGRAM.save(directory, **how)
def load(directory, **how):
    return PROGRAM.load(directory, **how)
{more}
"""
NEW_MEMBERS = """
import torch
class Tomorrow(torch.optim.SGD):
    pass
class Demanding(torch.optim.SGD):
    def __init__(self, params, curvature):
        super().__init__(params)
class Flat(torch.optim.lr_scheduler.LRScheduler):
    def get_lr(self):
        return self.base_lrs
torch.optim.Tomorrow, torch.optim.Demanding, torch.optim.lr_scheduler.Flat = Tomorrow, Demanding, Flat
"""


@pytest.fixture
def plant(evaluator, write, request):
    """Return a function that runs a trainer with further methods, once for each member."""

    def outcomes(trainer, stack, argument, members, methods="    pass", more="", **fixed):
        [source] = MATRIX.glob(f"workloads/*/{trainer}.py")
        folders = [str(source.parent), str(MATRIX / "common")]
        text = PLANTED.format(folders=folders, trainer=trainer, methods=methods, more=more)
        file = str(write(f"{request.node.originalname}.py", text))
        both = {name: ((argument, name), *fixed.items()) for name in members}
        trials = [
            Trial(scenario_run(name, file, "1x1", "1x1", each, each), stack, stack) for name, each in both.items()
        ]
        return {trial.subject.id: outcome for trial, outcome in evaluator.evaluate(trials)}

    return outcomes


def members_of(evaluator, registry, family, stack):
    pattern = next(registry_setups(family, [registry]))
    trials = expand_patterns([Trial(TrainingSubject(pattern), stack, stack)], evaluator)
    return [trial.subject.setup.hazards[0].partition("=")[2] for trial in trials]


def lost(outcome):
    return {"/".join(symptom.path[:2]) for symptom in outcome.symptoms if symptom.verdict == "corrupt"}


def stored_plan(write, setups):
    plan = json.loads(RELEASED_PLAN.read_text()) | {"setups": {"jax-jax": setups}}
    return read_plan(write("plan.json", json.dumps(plan))).setups["jax-jax"]


def test_a_released_plan_opens_with_any_hazard_that_it_could_name(write):
    setups = [{"trainer": name, "hazards": [each]} for name, text in RELEASED_HAZARDS.items() for each in text.split()]
    found = stored_plan(write, setups)
    assert len({setup.id for setup in found}) == len(setups)
    assert {"torch:optimizer=RMSprop", "linen:optimizer=rmsprop", "torch:ema", "linen:wrap=ema"} <= {
        s.id for s in found
    }


def test_a_released_setup_of_two_former_hazards_still_runs(write, evaluator):
    [setup] = stored_plan(write, [{"trainer": "torch", "hazards": ["adagrad", "one-cycle"], "steps": 5}])
    assert setup.id == "torch:optimizer=Adagrad+schedule=OneCycleLR@5"
    assert evaluator.outcome(Trial(TrainingSubject(setup), TORCH, TORCH)).verdict == "pass"


def test_an_expectation_that_needs_a_former_hazard_applies_to_its_member_alone(write):
    text = '[[finding]]\nid = "a"\ntitle = "t"\nreason = "r"\nverdict = "corrupt"\nsymptom = "wrong value"\n'
    [entry] = read_expectations(write("expected.toml", text + 'needs = "hazard:nadam"'))
    subjects = [TrainingSubject(Setup(trainer="torch", hazards=(f"optimizer={name}",))) for name in ("NAdam", "Adam")]
    assert [entry.applies_to(subject.features()) for subject in subjects] == [True, False]


def test_a_new_member_is_tried_without_an_edit_and_one_that_no_rule_fits_is_skipped(plant):
    found = plant("torch_trainer", TORCH, "optimizer", ["Tomorrow", "Demanding"], more=NEW_MEMBERS, options="stateful")
    found |= plant("torch_trainer", TORCH, "schedule", ["Flat"], more=NEW_MEMBERS)
    assert found["Tomorrow"].verdict == "pass"
    # The planted file is no trainer of ours, so here a skip shows as an error and not as `unsupported`.
    assert "SkipTest: no rule gives a value for its argument curvature" in found["Demanding"].detail
    assert "SkipTest: no rule gives Flat arguments with which it is moving" in found["Flat"].detail


def test_each_torch_schedule_shows_the_loss_of_its_state(plant, evaluator):
    names = members_of(evaluator, "torch:schedule", "torch-torch", TORCH)
    assert {"SWALR", "ReduceLROnPlateau", "ChainedScheduler", "CyclicLR"} <= set(names)
    forget = "    def others(self):\n        return {}"
    found = plant("torch_trainer", TORCH, "schedule", names, forget, saving="file", optimizer="SGD")
    assert [name for name in names if "training/schedule" not in lost(found[name])] == []
    # This one goes by the optimiser's rate alone, so its next rate is right without its state.
    same_rate = {name for name in names if "next_step/rates" not in lost(found[name])}
    assert same_rate == {"ExponentialLR"}


@pytest.mark.slow
def test_each_torch_optimiser_shows_the_loss_of_its_state(plant, evaluator):
    names = members_of(evaluator, "torch:optimizer", "torch-torch", TORCH)
    assert {"LBFGS", "SparseAdam", "Muon", "SGD"} <= set(names)
    forget = """    def read(self, *given, **named):
        super().read(*given, **named)
        self.optimizer.state.clear()"""
    found = plant("torch_trainer", TORCH, "optimizer", names, forget, saving="file", options="stateful")
    assert [name for name in names if "training/optimizer" not in lost(found[name])] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argument", "stateless"), [("optimizer", {"fromage", "polyak_sgd", "sign_sgd"}), ("wrap", set())]
)
def test_each_optax_member_with_a_state_shows_its_loss(plant, evaluator, argument, stateless):
    names = members_of(evaluator, f"linen:{argument}", "jax-jax", "0.11")
    assert len(names) > 25
    forget = """    def read(self, *given, **named):
        fresh = self.state["training"]["opt_state"]
        super().read(*given, **named)
        self.state["training"]["opt_state"] = fresh"""
    found = plant("linen_trainer", "0.11", argument, names, forget, options="stateful", eager=True)
    unsaved = {name for name in names if found[name].verdict == "save-error"}
    assert unsaved <= {"contrib.galore"}  # its state holds arrays of size zero, which Orbax refuses
    assert {name for name in names if not any("opt_state" in path for path in lost(found[name]))} - unsaved == stateless


@pytest.mark.slow
def test_each_keras_optimiser_shows_the_loss_of_its_state(plant, evaluator):
    names = members_of(evaluator, "keras:optimizer", "torch-torch", TORCH)
    assert {"Adafactor", "LossScaleOptimizer", "SGD"} <= set(names)
    forget = """    def read(self, *given, **named):
        super().read(*given, **named)
        self.model.optimizer.variables[-1].assign(self.model.optimizer.variables[-1] * 0)"""
    found = plant("keras_trainer", TORCH, "optimizer", names, forget, options="stateful")
    assert [name for name in names if "training/moments" not in lost(found[name])] == []
