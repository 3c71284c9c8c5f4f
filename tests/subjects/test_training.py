"""These tests run setups and workloads in the real libraries."""

from dataclasses import replace

import pytest

from compat.engine.evaluate import Evaluator
from compat.engine.journal import Journal
from compat.findings.causes import Sighting
from compat.findings.parts import part_verdicts
from compat.findings.script import example_of, script_files
from compat.model.results import StackInfo
from compat.model.setup import Setup
from compat.model.verdicts import Symptom
from compat.planning.plan import read_plan
from compat.planning.request import stack_info
from compat.processes.pool import Pool
from compat.stacks.catalog import named_stacks
from compat.subjects.scenario import scenario_run
from compat.subjects.setup_generation import generate_setups
from compat.subjects.setups import TrainingSubject
from compat.subjects.subject import Trial
from compat.subjects.workloads import catalog
from compat.workflows.reproduce import run_script

TORCH = "torch2.13"


def workload(name, family="torch-torch"):
    return TrainingSubject(next(setup for setup in catalog().workload_setups(family) if setup.id == name))


@pytest.mark.parametrize("family", ["jax-jax", "torch-torch"])
def test_each_hazard_gets_a_turn_alone_and_then_meets_others(family):
    turns = generate_setups(family, None, seed=1)
    setups = generate_setups(family, len(turns) + 30, seed=1)
    assert setups == generate_setups(family, len(turns) + 30, seed=1) != generate_setups(family, len(setups), seed=2)
    trainers = {name: trainer for name, trainer in catalog().trainers.items() if family in trainer.families}
    alone = {(setup.trainer, *setup.hazards) for setup in turns if len(setup.hazards) == 1}
    assert alone == {(name, hazard) for name, trainer in trainers.items() for hazard in trainer.hazards}
    assert len({setup for setup in setups[len(turns) :] if trainers[setup.trainer].can_combine(*setup.hazards)}) == 30


def test_every_workload_runs_in_each_class_of_move():
    moves = {}
    for family in catalog().moves:
        for setup in catalog().workload_setups(family):
            moves.setdefault(setup.workload, set()).add(setup.move)
    assert moves.keys() == catalog().workloads.keys()
    assert all({"same", "fewer", "more"} <= each for each in moves.values())
    # These are the first eleven. A later workload needs no line here.
    without_resplit, rollback = {"torch-save", "hf-trainer", "lightning"}, {"linen", "nnx", "dcp"}
    for name in (*without_resplit, *rollback, "pmap", "msgpack", "equinox", "keras", "safetensors"):
        assert ("resplit" not in moves[name], "rollback" in moves[name]) == (name in without_resplit, name in rollback)


def test_a_run_can_be_narrowed_to_a_workload_or_a_hazard(cli, tmp_path):
    def planned(*options):
        assert cli("plan", "--save", TORCH, "--load", TORCH, *options).status == 0
        plan = read_plan(tmp_path / "plan.json")
        return [trial.subject for trial in plan.trials(plan.cells)]

    assert {subject.setup.workload for subject in planned("--workload", "dcp")} == {"dcp"}
    assert {"tied" in subject.setup.hazards for subject in planned("--hazard", "torch:tied")} == {True}
    refused = cli("plan", "--save", TORCH, "--load", TORCH, "--workload", "linen")
    assert (refused.status, "hf-trainer" in refused.output) == (2, True)


@pytest.mark.slow
def test_a_setup_shrinks_to_the_hazard_that_matters(evaluator):
    def loses_moments(subject):
        return "body.weight.exp_avg: missing" in evaluator.outcome(Trial(subject, TORCH, TORCH)).detail

    start = Setup(trainer="torch", hazards=("frozen-mid-run", "cosine"), save_on="2x1", load_on="1x1", steps=2)
    assert loses_moments(TrainingSubject(start))
    small = TrainingSubject(start).shrink(loses_moments, 20).setup
    assert small == Setup(trainer="torch", hazards=("frozen-mid-run",))


@pytest.mark.parametrize("name", ["torch-save-fewer", "dcp-resplit", "dcp-rollback", "hf-trainer-same"])
def test_torch_workloads_resume(evaluator, name):
    assert evaluator.outcome(Trial(workload(name), TORCH, TORCH)).verdict == "pass"


@pytest.mark.slow
def test_keras_carries_its_training_state_from_jax_to_torch(evaluator):
    outcome = evaluator.outcome(Trial(workload("keras-same", "jax-torch"), "0.11", TORCH))
    assert {symptom.path for symptom in outcome.symptoms} == {("next_draw",)}


def test_ranks_that_serve_again_keep_nothing_of_an_earlier_load(evaluator):
    """The second load reads nothing, right after one that read the same checkpoint in the same ranks."""
    history = workload("torch-save-fewer").history(TORCH, TORCH)
    assert evaluator.ending(history).outcome.verdict == "pass"
    saving, loading = history.steps
    lenient = {"parameters": {**loading.load["parameters"], "variant": "prefix-lenient"}}
    prefixed = {"parameters": {**saving.save["parameters"], "variant": "prefix"}}
    steps = replace(saving, save=saving.save | prefixed), replace(loading, load=loading.load | lenient)
    assert evaluator.ending(replace(history, steps=steps)).outcome.symptoms[0].path[0] == "weights"


def test_an_optimiser_that_does_not_load_is_not_reported_as_lost_weights(evaluator, environments, tmp_path):
    subjects = {
        "unused": {"weights": "pass", "training": "load-error", "continuation": "load-error"},
        "frozen-mid-run": {"weights": "pass", "training": "corrupt", "continuation": "pass"},
        "ddp-prefix": {"weights": "load-error", "training": "load-error", "continuation": "load-error"},
    }
    trials = [
        Trial(TrainingSubject(Setup(trainer="torch", hazards=(name,), workload="dcp", move="same")), TORCH, TORCH)
        for name in subjects
    ]
    journal = Journal(Evaluator(evaluator.pool, {TORCH: environments[TORCH]}), tmp_path / "journal")
    found = part_verdicts(dict(journal.evaluate(trials)), journal)
    assert [found[trial] for trial in trials] == list(subjects.values())


def test_what_a_stack_cannot_train_is_not_blamed_on_its_checkpoints(evaluator):
    history = workload("torch-save-fewer").history(TORCH, TORCH)
    saving, loading = history.steps
    for argument, reason in (("parallel", "cannot train it"), ("optimizer", "has no none such")):
        odd = saving.save | {"parameters": {**saving.save["parameters"], argument: "none such"}}
        outcome = evaluator.ending(replace(history, steps=(replace(saving, save=odd), loading))).outcome
        assert (outcome.verdict, reason in outcome.detail) == ("unsupported", True)


@pytest.mark.slow
def test_the_script_of_a_rollback_runs_all_three_programs(environments):
    stack = environments[TORCH]
    setup = Setup(trainer="torch", workload="dcp", move="rollback")
    files = script_files(Trial(TrainingSubject(setup), TORCH, TORCH), {TORCH: stack_info(stack.stack, stack)})
    failed, output = run_script(files, dict.fromkeys(("first", "save", "load"), stack))
    assert (failed, output.splitlines()[-1]) == (None, "The state came back as it was saved.")


def test_the_commands_of_a_trainers_script_install_its_libraries():
    sighting = Sighting(Trial(workload("hf-trainer-same"), TORCH, TORCH), Symptom("corrupt", "wrong value", "w"))
    commands = example_of(sighting, named_stacks(), {TORCH: StackInfo(packages={"torch": "2.13.0"})}).commands
    assert ["--with=transformers==5.14.1" in command for command in commands] == [True, True]


@pytest.mark.slow
def test_our_trainers_share_compiled_programs_and_a_users_code_does_not(environments, write):
    source = "import jax\ndef save(d):\n    assert not jax.config.jax_compilation_cache_dir\n    return 1\n"
    theirs = scenario_run("s", str(write("s.py", f"{source}load = save")), "1x1", "1x1")
    with Pool(120, 2) as pool:
        evaluator = Evaluator(pool, {"0.11": environments["0.11"]})
        assert evaluator.outcome(Trial(workload("msgpack-same", "jax-jax"), "0.11", "0.11")).verdict == "pass"
        assert len(list(pool.scratch.glob("compiled/*/jit_step-*cache"))) == 1  # for the save and the load
        two_processes = TrainingSubject(Setup(trainer="linen", save_on="2x1", load_on="2x1"))
        assert evaluator.outcome(Trial(two_processes, "0.11", "0.11")).verdict == "pass"
        assert len(list(pool.scratch.glob("compiled/*/jit_step-*cache"))) == 1  # JAX 0.12 would hang
        assert evaluator.outcome(Trial(theirs, "0.11", "0.11")).verdict == "pass"


@pytest.mark.parametrize("stack", ["0.6", "0.11"])
def test_a_step_that_donates_its_arguments_spoils_nothing_when_it_is_compiled_again(evaluator, stack):
    """If it comes from the cache of JAX 0.4 or 0.5, Keras's step writes into memory that NumPy has been given since."""
    for _ in range(3):
        outcome = evaluator.outcome(Trial(workload("keras-same", "jax-jax"), stack, stack))
        assert [symptom.path for symptom in outcome.symptoms] == [("next_draw",)]
