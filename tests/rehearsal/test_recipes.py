"""`ckpt-compat trainers` installs each recipe's project, rehearses it, and stores a row whatever happens."""

import shutil
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from compat.model.results import Results, StackInfo, read_results, write_results
from compat.model.trainers import RECIPES, read_recipes
from compat.workflows.rehearsing.request import Request
from compat.workflows.trainers import stack_of, without_places

RECIPE = """
package = "six"
libraries = []
python = "3.11"
date = 2026-12-30
pins = {{ six = "{version}" }}
prepare = "{prepare}"

[trainers.{name}]
title = "The {name}"
start = "python -c 'import six, os; raise OSError(os.getcwd(), six.__file__)' {{dir}}"
restart = "true"
answer = "yes"
confirmed = "By a run with no stop."
"""


def rows_in(file):
    return {row.name: row for row in read_results(file).trainers}


def test_the_recipes_cover_six_projects_and_newest_drops_each_pin():
    recipes = read_recipes()
    assert len({recipe.package for recipe in recipes.values()}) >= 6
    for name, recipe in recipes.items():
        Request(start=recipe.trainers[name].start, restart=recipe.trainers[name].restart).check()
        dated, newest = stack_of(recipe, newest=False), stack_of(recipe, newest=True)
        assert (dated.floats, newest.floats) == (False, True)
        assert not [each for pin in newest.pins for each in Requirement(pin).specifier if each.operator == "=="]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ('File "/opt/my env/lib/python3.11/site-packages/trl/cli.py", line 3', 'File "trl/cli.py", line 3'),
        ("No such file: '/scratch/ann/run-1/step_4.pt'", "No such file: '…/step_4.pt'"),
        ("Failed to fetch `https://mirror.example/a/trl/`", "Failed to fetch `<URL>`"),
        ("the leaf state/0/mu differs in {dir}/4/state, 3/4", "the leaf state/0/mu differs in {dir}/4/state, 3/4"),
    ],
)
def test_stored_text_names_no_folder_and_no_host(text, left):
    assert without_places(text) == left


def test_each_failure_is_unknown_with_its_reason_and_stops_no_other(cli, write, tmp_path):
    failures = {
        "absent": ("99", "", "could not be installed", "six==99"),
        "broken": ("1.17.0", "echo $PWD/data is missing; exit 7", "exited with status 7", "data is missing"),
        "failing": ("1.17.0", "", "fails by itself", "OSError"),
    }
    for name, (version, prepare, _, _) in failures.items():
        write(f"recipes/{name}/recipe.toml", RECIPE.format(name=name, version=version, prepare=prepare))
    assert cli("trainers", "--recipes", "recipes").status == 1
    rows = rows_in(file := tmp_path / "trainers.json")
    for name, (_, _, summary, output) in failures.items():
        found = rows[name].rehearsal
        assert (found.answer, summary in found.summary, output in found.output) == ("unknown", True, True), found
    assert [(row.version, row.confirmed) for row in rows.values()] == [("", ""), ("1.17.0", ""), ("1.17.0", "")]
    assert not [place for place in (tmp_path.parents[-2], Path.home(), "envs") if f"{place}/" in file.read_text()]
    write("recipes/broken/recipe.toml", RECIPE.format(name="broken", version="1.17.0", prepare="sleep 60"))
    assert "took more than 0.1 s" in cli("trainers", "broken", "--recipes", "recipes", "--timeout", 0.1).stdout
    assert rows_in(file) | {"broken": None} == rows | {"broken": None}


def test_wrong_input_is_refused_before_anything_is_written(cli, write, tmp_path):
    write("misspelt/a/recipe.toml", RECIPE.format(name="a", version="1", prepare="").replace("prepare", "perpare"))
    write_results(tmp_path / "run.json", Results(stacks={"a": StackInfo()}, results=()))
    inputs = {
        "there is no trainer trll": ["trll"],
        "holds no recipe": ["--recipes", "absent"],
        "perpare": ["--recipes", "misspelt"],
        "is not replaced": ["--out", "run.json"],
    }
    for message, arguments in inputs.items():
        done = cli("trainers", *arguments)
        assert (done.status, message in done.output) == (2, True), done.output
    assert not (tmp_path / "trainers.json").exists()


@pytest.mark.slow
def test_a_real_trainer_is_measured_once_and_again_when_its_recipe_changes(cli, tmp_path):
    recipe = shutil.copytree(RECIPES / "ignite", tmp_path / "recipes/ignite") / "recipe.toml"
    command = "trainers", "ignite", "--recipes", "recipes", "--resume"
    assert cli(*command).status == 0
    row = rows_in(tmp_path / "trainers.json")["ignite"]
    assert (row.version, row.rehearsal.lost) == ("0.5.5", ("data", "random"))
    assert "Rehearsing" not in cli(*command).output
    recipe.write_text(recipe.read_text().replace('lost = ["data", "random"]', 'lost = ["data"]'))
    assert cli(*command).status == 1
    again = rows_in(tmp_path / "trainers.json")["ignite"]
    assert (again.rehearsal, again.confirmed) == (row.rehearsal, "")
