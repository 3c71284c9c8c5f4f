"""A default run must catch each bug that is planted around the real libraries, and blame no clean one."""

import ast
import shlex
from pathlib import Path

import pytest

from compat.engine.evaluate import Evaluator
from compat.findings.clusters import ExpectedFindings, sightings_in
from compat.findings.known import known_findings
from compat.planning.plan import make_plan
from compat.planning.request import stack_info
from compat.planning.selection import Selection
from compat.stacks.catalog import Stack, named_stacks
from compat.stacks.environments import prepare
from compat.subjects.subject import Trial
from compat.subjects.trees.subject import TreeSubject

PLANTED = Path(__file__).parent
FILES = {"0.11": "jax_bugs.py", "torch2.13": "torch_bugs.py"}
VERDICTS = {
    "0.11": {
        "corrupt": """shards_one_bit_flipped shards_swapped shards_one_replica_stale shards_transposed
            shards_shifted_by_one shards_last_row_zeroed shards_byte_order shards_nan_payload_lost
            shards_negative_zero_lost shards_infinity_clamped shards_subnormals_flushed shards_integers_through_float32
            shards_bfloat16_as_float16 shards_of_other_processes_dropped leaf_scalar_gains_a_dimension
            leaf_python_number_off_by_one leaf_string_changed tree_leaf_dropped tree_leaf_invented save_writes_zeros
            target_returned_unloaded""",
        "changed": """leaf_placement_ignored leaf_comes_back_as_numpy leaf_cast tree_tuple_becomes_list
            tree_integer_keys_become_text""",
        "load-error": "tree_load_raises",
        "save-error": "save_raises",
        "crash": "tree_load_dies",
    },
    "torch2.13": {
        "corrupt": "load_does_nothing load_drops_the_last_rank load_reverses_rows load_rounds_through_bfloat16",
        "changed": "load_unties load_turns_gradients_on",
        "crash": "load_loses_one_rank_to_a_crash",
    },
}
# Only some cases can show these bugs. Those with the feature go first, which saves running all the others.
LIKELY_FEATURES = {
    "shards_bfloat16_as_float16": "dtype:bfloat16",
    "shards_of_other_processes_dropped": "load:many-processes",
    "leaf_scalar_gains_a_dimension": "shape:0-d",
    "leaf_python_number_off_by_one": "leaf:scalar",
    "leaf_string_changed": "scalar:str",
    "leaf_cast": "dtype:bfloat16",
    "tree_tuple_becomes_list": "in:tuple",
    "tree_integer_keys_become_text": "key:integer",
    "load_drops_the_last_rank": "load:many-processes",
    "load_unties": "leaf:tied",
    "load_loses_one_rank_to_a_crash": "load:many-processes",
}
BUGS = [
    (stack, bug, verdict) for stack in VERDICTS for verdict, names in VERDICTS[stack].items() for bug in names.split()
]


@pytest.fixture(scope="module")
def planted(tmp_path_factory, environments, evaluator):
    folder = tmp_path_factory.mktemp("planted")
    stacks, cases = {}, {}
    for name in ("0.11", "torch2.13"):
        command = shlex.join(
            map(str, ["env", f"BUG_FILE={folder}/bug", environments[name].interpreter, PLANTED / "plant.py"])
        )
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
        stacks[name] = prepare(Stack(label=name, interpreter=folder / name), print)
        stack = named_stacks()[name]
        plan = make_plan([stack], [stack], {name: (stack.framework,)}, Selection())
        # Each bug is caught by the first case that shows it, so the cheap cases go first.
        cases[name] = sorted(map(TreeSubject, *plan.cases.values()), key=lambda tree: tree.size[2])
    known = ExpectedFindings(
        {name: stack_info(each.stack, each) for name, each in stacks.items()}, list(known_findings().values())
    )

    def unexpected(stack, bug, chosen):
        (folder / "bug").write_text(bug)
        outcomes = list(Evaluator(evaluator.pool, stacks).evaluate(Trial(case, stack, stack) for case in chosen))
        assert "harness-error" not in [outcome.verdict for _, outcome in outcomes]
        return [sighting for sighting in sightings_in(outcomes) if not known.entry_for(sighting)]

    return folder, cases, unexpected


@pytest.mark.parametrize("stack", FILES)
def test_every_planted_bug_is_required(stack):
    functions = [node.name for node in ast.parse((PLANTED / FILES[stack]).read_text()).body if hasattr(node, "name")]
    planted = {
        name for name in functions if name.startswith(("shards_", "leaf_", "tree_", "save_", "target_", "load_"))
    }
    assert planted == {bug for own, bug, _ in BUGS if own == stack}


@pytest.mark.parametrize(("stack", "bug", "verdict"), BUGS)
def test_the_default_cases_catch_it_and_the_control_is_clean(planted, stack, bug, verdict):
    _, cases, unexpected = planted
    ordered = sorted(cases[stack], key=lambda case: LIKELY_FEATURES.get(bug) not in case.features())
    for start in range(0, len(ordered), 4):
        if caught := unexpected(stack, bug, ordered[start : start + 4]):
            assert {sighting.symptom.verdict for sighting in caught} == {verdict}
            assert unexpected(stack, "none", [caught[0].trial.subject]) == []
            return
    pytest.fail("no case of a default run shows it")


def test_a_bug_is_shrunk_blamed_on_its_stack_and_fails_the_command(planted, cli):
    folder, _, _ = planted
    (folder / "bug").write_text("shards_swapped")
    topologies = ("--save-on", "1x4", "--load-on", "1x8")
    done = cli("run", "--save", "0.11", "--load", folder / "0.11", *topologies, "--examples", 8, "--no-scenarios")
    assert done.status == 1, done.output
    finding = next(each for each in done.data["findings"] if not each["expected"])
    assert finding["verdict"] == "corrupt"
    assert "load:sharded" in finding["needs"]
    assert (finding["example"]["save_on"], finding["example"]["load_on"]) == ("1x1", "1x2")
    assert finding["occurrences"][0]["fails_within"] == ["0.11-2"]
