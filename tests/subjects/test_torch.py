"""These tests run real torch ranks on gloo, and the routes between frameworks."""

import pytest

from compat.model.case import Case, Node, Side
from compat.model.files import revise
from compat.subjects.stored import built_in_scenarios
from compat.subjects.subject import Trial
from compat.subjects.trees.subject import TreeSubject

TORCH = "torch2.13"


def scenario(name, save_on="1x1", load_on="1x1"):
    return revise(built_in_scenarios()[name].runs(name)[0], save_on=save_on, load_on=load_on)


@pytest.mark.slow
def test_generated_cases_reshard_and_nothing_is_unexpected(cli):
    done = cli("run", "--save", TORCH, "--load", TORCH, "--examples", 50, "--no-scenarios")
    assert done.status == 0, done.output
    moves = {(r["save_on"], r["load_on"]) for r in done.results if r["verdict"] == "pass"}
    assert len({move for move in moves if move[0] != move[1]}) >= 5


def test_growing_from_8_to_16_names_the_missing_key_while_the_model_passes(evaluator):
    loader = evaluator.outcome(Trial(scenario("dataloader-rank-keys", "8x1", "16x1"), TORCH, TORCH))
    assert loader.verdict == "load-error"
    assert "dataloader.dp_rank_8" in loader.detail
    assert evaluator.outcome(Trial(scenario("ddp", "8x1", "16x1"), TORCH, TORCH)).verdict == "pass"


def test_shrinking_from_4_to_2_names_the_lost_ranks_and_the_repeated_samples(evaluator):
    outcome = evaluator.outcome(Trial(scenario("dataloader-rank-keys", "4x1", "2x1"), TORCH, TORCH))
    assert outcome.verdict == "corrupt"
    assert "{6, 7, 8, 9, 10, 11}" in outcome.detail
    assert "'dataloader.dp_rank_2', 'dataloader.dp_rank_3'" in outcome.detail


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("dataloader-global-position", "pass"),
        ("dataloader-torchtitan", "load-error"),
        ("ddp", "pass"),
        ("fsdp2", "pass"),
    ],
)
@pytest.mark.slow
def test_the_other_designs_from_4_to_2(evaluator, name, verdict):
    assert evaluator.outcome(Trial(scenario(name, "4x1", "2x1"), TORCH, TORCH)).verdict == verdict


def test_a_rank_that_raises_exits_or_hangs_in_a_collective_ends_that_case_only(cli, write):
    template = """
        import os, time, torch.distributed as dist
        def save(directory):
            if dist.get_rank() == 1:
                {}
            dist.barrier()
            return 1
        def load(directory):
            return 1
        """
    failures = {"raises": "raise KeyError('boom')", "exits": "os._exit(3)", "hangs": "time.sleep(999)", "fine": "pass"}
    files = [
        part for name, line in failures.items() for part in ("--scenario", write(f"{name}.py", template.format(line)))
    ]
    done = cli("run", "--save", TORCH, "--load", TORCH, "--save-on", "3x1", *files, "--timeout", 6, "--no-explain")
    found = {result["case"]: result["verdict"] for result in done.results}
    assert found == {"raises": "save-error", "exits": "crash", "hangs": "crash", "fine": "pass"}


def across(save, load, route, dtype, x64=True):
    sides = {"jax": {"topology": "1x8", "mesh": (2, 4)}, "torch": {"topology": "3x1", "mesh": (3,)}}
    splits = {"jax": ((1,), (0,)), "torch": ((), (0,))}
    leaf = Node(key="w", dtype=dtype, shape=(8, 10), fill="bits", save=splits[save], load=splits[load])
    case = Case(
        tree=Node(kind="dict", children=(Node(kind="tuple", key="layers", children=(leaf,)),)),
        save=Side(format=f"{save}_{route}", **sides[save]),
        load=Side(format=f"{load}_{route}", x64=x64, **sides[load]),
        mode="concrete",
    )
    return Trial(TreeSubject(case), *({"jax": "0.11", "torch": TORCH}[framework] for framework in (save, load)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("frameworks", [("jax", "torch"), ("torch", "jax")])
def test_sharded_trees_cross_through_safetensors(evaluator, frameworks, dtype):
    assert evaluator.outcome(across(*frameworks, "safetensors", dtype)).verdict == "pass"


def test_npz_loses_bfloat16_and_jax_narrows_64_bits(evaluator):
    assert "numpy.void" in evaluator.outcome(across("jax", "torch", "npz", "bfloat16")).detail
    assert "during the export" in evaluator.outcome(across("torch", "jax", "npz", "bfloat16")).detail
    assert evaluator.outcome(across("torch", "jax", "safetensors", "float64")).verdict == "pass"
    assert evaluator.outcome(across("torch", "jax", "safetensors", "float64", x64=False)).verdict == "corrupt"


@pytest.mark.parametrize("cell", [("0.11", TORCH), (TORCH, "0.6")])
def test_a_model_crosses_and_a_missed_transpose_of_a_square_kernel_is_caught(evaluator, cell):
    run = scenario("model-across")
    assert evaluator.outcome(Trial(run, *cell)).verdict == "pass"
    slip = revise(run, load_parameters=(("forget", "dense.weight"),))
    assert evaluator.outcome(Trial(slip, *cell)).verdict == "corrupt"
