"""An error in a user's own code is matched against the known findings."""

import pytest

import compat
from compat.findings.known import known_findings
from compat.findings.recognition import candidates
from compat.report.words import range_in_words
from compat.worker.messages import shorten_error
from tests.conftest import PLAIN

NUMPY_STATE = """
    import numpy as np, torch

    def save(directory):
        torch.save({"order": np.arange(3)}, directory / "state.pt")
        return {"order": np.arange(3)}

    def load(directory):
        return torch.load(directory / "state.pt")
    """
NAMED = ("matches the known finding weights-only ", "Why: ", "loaded with torch 2.6 or later", "Workaround: ")


@pytest.mark.slow
def test_run_verify_check_and_the_assertions_name_the_finding_and_still_fail(cli, write, tmp_path):
    file, load = write("numpy_state.py", NUMPY_STATE), ("--load", "torch2.13")
    assert cli("keep", "kept", "--scenario", file, "--save", "torch2.13").status == 0
    for command in (("run", "--save", "torch2.13"), ("verify", "kept"), ("check", "kept/checkpoint")):
        done = cli(*command, *load, "--scenario", file)
        assert (done.status, done.verdicts) == (1, ["load-error"])
        assert [text for text in NAMED if text not in done.stdout] == [], done.stdout
    with pytest.raises(AssertionError, match=NAMED[0]):
        compat.assert_survives(file, save="torch2.13", load="torch2.13")
    with pytest.raises(AssertionError, match=NAMED[0]):
        compat.assert_loads(tmp_path / "kept", file, load="torch2.13")


def test_the_same_words_from_versions_outside_its_range_match_nothing(cli, write):
    source = "def save(d):\n    return 1\ndef load(d):\n    raise OSError('Checkpoint structure file does not exist')"
    assert candidates(source)
    done = cli("run", "--save", "0.11", "--load", "0.11", "--scenario", write("s.py", source), "--no-explain")
    assert (done.status, "known finding" in done.stdout) == (1, False)


def test_a_range_that_holds_both_ways_is_said_once():
    said = range_in_words(known_findings()["prng-default"])
    assert said == "saved with jax before 0.5.0, and loaded with jax 0.5.0 or later, or the other way round"


def test_the_releases_that_a_range_leaves_out_are_listed_after_it():
    said = range_in_words(known_findings()["hf-other-step"])
    assert said.startswith("saved with transformers 4.46.2 or later but before 5.10.1 (except 4.47.0 and 4.48.0), and")


def test_run_lists_the_renamed_leaves(cli, write):
    source = """
        import json
        def save(directory, name):
            (directory / "state").write_text(json.dumps({name: 1}))
            return {"encoder": {name: 1}}
        def load(directory, name):
            return {"encoder": {name: json.loads((directory / "state").read_text())[name]}}
        """
    parameters = ("--save-param", "name=kernel", "--load-param", "name=weight")
    done = cli("run", *PLAIN, "--scenario", write("s.py", source), *parameters)
    assert done.verdicts == ["load-error"]
    assert "only in the saved state: encoder/kernel; only in what save returns on the" in done.stdout
    assert "loading side: encoder/weight" in done.stdout


def test_a_long_error_keeps_its_cause(cli, write):
    source = """
        def save(directory):
            return 1
        def load(directory):
            raise RuntimeError("wrapper " * 2000) from ValueError("detail " * 2000 + "the real reason")
        """
    done = cli("run", *PLAIN, "--scenario", write("s.py", source), "--no-explain")
    for text in (done.stdout, done.results[0]["detail"], (done.out / "summary.md").read_text()):
        assert "the real reason" in text
        assert len(text) < 5000
    assert shorten_error("short <- cause", 100) == "short <- cause"
