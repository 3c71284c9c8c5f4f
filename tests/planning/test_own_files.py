"""Check the files that users write, and those that we ship."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from compat.findings.expectations import read_expectations
from compat.model.errors import UsageError
from compat.model.results import json_schema, read_results
from compat.planning.config import read_config
from compat.stacks import uv
from compat.stacks.catalog import named_stacks, pinned_stacks
from compat.stacks.references import find_stacks, with_extras
from tests.cli.test_run import EXPECTED

ROOT = Path(__file__).parents[2]
SAVED_AS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "comments": lambda text: f"# déjà vu\n{text}\n# end".encode(),
}


@pytest.mark.costly
@pytest.mark.parametrize("encode", SAVED_AS.values(), ids=SAVED_AS)
def test_files_as_people_save_them(tmp_path, encode):
    folder = tmp_path / "mes expériences"
    folder.mkdir()
    (folder / "a b.txt").write_bytes(encode('# Python: 3.11\n# DATE = "2021-01-01"\nSix  # old\n'))
    [[stack]] = find_stacks([str(folder / "a b.txt")]).values()
    assert (stack.label, stack.python) == ("a b", "3.11")
    assert uv.resolve(stack, Path(sys.executable)).versions == {"six": "1.15.0"}
    (folder / "e.toml").write_bytes(encode(EXPECTED.replace('"corrupt"', '"Corrupt"')))
    assert read_expectations(folder / "e.toml")[0].verdict == "corrupt"
    entry = '[stacks.{}]\npython = "3.11"\ndate = {}\npins = ["six"]\n'
    (folder / "c.toml").write_bytes(encode(entry.format("A", "2024-01-02") + entry.format("b", '"2024-01-02"')))
    stacks = read_config(folder / "c.toml").own_stacks
    assert stacks["a"].cutoff == stacks["b"].cutoff == "2024-01-02T23:59:59Z"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('needs = "scenario:s"', "", "too wide"),
        ("scenario:s", "*", "too wide"),
        ("scenario:s", "leaf:array|scenario:s", "too wide"),
        ("wrong value", "w", "too wide"),
        ("reason", "raeson", "raeson: there is no such field"),
        ("[[finding]]", "format = 3\n[[finding]]", "upgrade"),
    ],
)
def test_a_wide_or_misspelt_expectation_is_refused(write, old, new, message):
    with pytest.raises(UsageError, match=message):
        read_expectations(write("e.toml", EXPECTED.replace(old, new)))


def test_each_lock_holds_its_pins_and_no_url():
    for stack in pinned_stacks():
        lines = stack.lock.read_text().split()
        assert {pin for pin in stack.pins if "==" in pin} <= set(lines)
        assert all(line.count("==") == 1 and "/" not in line for line in (*lines, *stack.companions))
        names = [line.partition("==")[0] for line in (*lines, *stack.companions)]
        assert ("keras" in names, len(names)) == (True, len(set(names)))


def test_a_users_own_package_replaces_the_companions():
    stack = named_stacks()["torch2.6"]
    assert "transformers==4.49.0" in with_extras(stack, []).companions
    assert with_extras(stack, ["transformers==4.46.3"]).companions == ()


def test_the_shipped_schema_is_current():
    assert json.loads((ROOT / "docs/results.schema.json").read_text()) == json_schema()


def test_results_with_only_the_promised_fields_open(write):
    result = {
        "save": "a",
        "load": "a",
        "save_on": "1x8",
        "load_on": "2x2",
        "kind": "case",
        "case": "x",
        "verdict": "pass",
    }
    stored = {"schema": 1, "stacks": {"a": {"python": "3.11", "packages": {}}}, "results": [result]}
    assert read_results(write("results.json", json.dumps(stored))).cells == [("a", "a")]


def test_the_pmap_page_shows_the_code_that_runs():
    shown = (ROOT / "docs/pmap.md").read_text().split("```python\n")[1].partition("```")[0]
    assert shown in (ROOT / "matrix/findings/host-local/pmap_recipe.py").read_text()


def test_every_pair_has_a_nox_session_and_bare_nox_only_lints_and_tests():
    def sessions(*options):
        listing = subprocess.run(
            [sys.executable, "-m", "nox", "-l", *options], cwd=ROOT, capture_output=True, text=True
        )
        return listing.stdout.splitlines()

    lines = sessions()
    assert [line.split()[1] for line in lines if line.startswith("* ")] == ["lint", "tests"]
    assert sum(line.startswith("- compat-") for line in lines) == len(named_stacks()) ** 2
