"""One cause gives one finding, and a script or a workaround counts only for the finding that it is about."""

import json
import sys

import pytest

from compat.engine.evaluate import Evaluator
from compat.engine.journal import Journal
from compat.findings.explain import try_workarounds
from compat.findings.known import known_findings
from compat.judge.errors import failure_outcome
from compat.model.files import revise
from tests.cli.test_run import EXPECTED, WRONG
from tests.conftest import PLAIN, ROUND_TRIP


def test_errors_that_read_alike_are_told_apart_by_their_word_and_their_origin(cli, write):
    source = """
        import os
        def save(d):
            return 1
        def load(d):
            size = int(os.environ["WORLD_SIZE"])
            if size < 3:
                return {}[["betas", "exp_avg"][size - 1]]
            assert size != 3
            assert size != 4
        """
    sizes = [part for size in (1, 2, 3, 4) for part in ("--load-on", f"{size}x1")]
    done = cli("run", *PLAIN, "--scenario", write("s.py", source), *sizes, "--no-explain")
    assert len({result["findings"][0] for result in done.results}) == 4
    assert any(finding["title"].startswith("KeyError: 'betas' in load of s.py") for finding in done.data["findings"])


def test_a_rank_number_and_a_generated_key_make_no_new_finding():
    def fingerprint(error, keys=None):
        return (
            failure_outcome("load-error", error, origin="load of planner.py", made_up_keys=keys).symptoms[0].fingerprint
        )

    assert fingerprint("KeyError: 'dp_rank_2'") == fingerprint("KeyError: 'dp_rank_16'")
    assert fingerprint("KeyError: 'mu.bias'", ["mu", "bias"]) == fingerprint("KeyError: 'k0'", ["k0"])
    assert fingerprint("KeyError: 'betas'", ["k0"]) != fingerprint("KeyError: 'k0'", ["k0"])
    assert fingerprint("OSError: Missing key: optimizer.lr.") != fingerprint("OSError: Missing key: loader.position.")


@pytest.mark.parametrize(
    ("found", "now"),
    [
        ("os.abort()", "raise OSError('no crash')"),
        ("os.abort()", "os._exit(5)"),
        ("os._exit(1)", "raise OSError('no crash')"),
        ("raise KeyError('betas')", "raise KeyError('exp_avg')"),
        ("raise ValueError('the first wording')", "raise ValueError('the second wording')"),
        ("raise ValueError('the first wording')", "raise OSError('the first wording')"),
    ],
)
def test_a_script_that_fails_in_another_way_reproduces_nothing(cli, write, found, now):
    expected = EXPECTED.replace("corrupt", "load-error").replace(
        '"wrong value"', '["the first wording", "the second wording"]'
    )
    file = write("s.py", f"import os\n{ROUND_TRIP}\ndef load(d):\n    {found}")
    done = cli("run", *PLAIN, "--scenario", file, "--expect", write("e.toml", expected), "--no-explain")
    assert cli("reproduce", done.out, "--stack", sys.executable).status == 0
    data = done.data
    files = data["findings"][0]["example"]["files"]
    files["s.py"] = files["s.py"].replace(found, now)
    again = cli("reproduce", write("other.json", json.dumps(data)), "--stack", sys.executable)
    assert (again.status, "NOT REPRODUCED" in again.stdout) == (1, True)


@pytest.mark.parametrize("needs", ["scenario:*", "load-format:dcp", "scenario:s|scenario:?*", "topology:changed"])
def test_a_wide_expectation_of_the_users_is_read_with_a_warning(cli, write, needs):
    run = ("run", *PLAIN, "--scenario", write("s.py", WRONG), "--no-explain", "--expect")
    done = cli(*run, write("e.toml", EXPECTED.replace("scenario:s", needs)))
    assert "Warning: " in done.output and "ours is too wide" in done.output
    assert done.verdicts == ["corrupt"]


def test_no_shipped_expectation_is_wide():
    entries = list(known_findings().values())
    assert [entry.warning for entry in entries if entry.warning] == []
    assert [entry.id for entry in entries if any("scenario:*" in need for need in entry.needs)] == []


def test_a_workaround_counts_only_where_the_same_state_fails_without_it(evaluator, environments, tmp_path):
    entries = known_findings()
    unrelated = revise(entries["zero-size"], workaround="store-key-data")
    cells = {
        entries["typed-key-save"]: [("0.6", "0.11"), ("0.11", "0.11")],
        entries["typed-key-load"]: [("0.11", "0.6")],
        entries["no-target-tuples"]: [("0.11", "0.11")],
        unrelated: [("0.6", "0.11")],
    }
    both = {name: environments[name] for name in ("0.6", "0.11")}
    tries = try_workarounds(cells, Journal(Evaluator(evaluator.pool, both), tmp_path / "journal"))
    assert {name: [(t.cell, o.verdict) for t, o in tried.items()] for name, tried in tries.items()} == {
        "typed-key-save": [(("0.6", "0.11"), "pass")],
        "typed-key-load": [(("0.11", "0.6"), "pass")],
        "no-target-tuples": [(("0.11", "0.11"), "pass")],
        "zero-size": [],
    }
