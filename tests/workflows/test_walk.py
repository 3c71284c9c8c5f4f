"""The walk is tried on the real releases of three small packages, with outcomes that follow from their versions."""

from types import SimpleNamespace

import pytest
from packaging.version import Version

from compat.judge.errors import failure_outcome
from compat.model.verdicts import Outcome
from compat.stacks.releases import release_of
from compat.workflows.sweep.axes import chosen_axes
from compat.workflows.sweep.trials import Trials
from compat.workflows.sweep.walk import Walk

pytestmark = pytest.mark.costly
RELEASES = "8.1.7", "8.1.8", "8.2.1", "8.3.0"  # of click. The walk begins beside packaging 23.2


@pytest.fixture
def walk(tmp_path):
    def run(works, error="ImportError: x", own_errors=(), needs_six_from="9"):
        def outcome(pair):
            click, packaging, six = map(pair.saver.resolution.versions.get, ("click", "packaging", "six"))
            is_fine = works(click, Version(packaging)) and (click < needs_six_from or six >= "1.17")
            return Outcome("pass") if is_fine else failure_outcome("broken-stack", error)

        subjects = chosen_axes(["equinox"])[0].subjects("same")
        axis = SimpleNamespace(
            package="click",
            framework="jax",
            library=SimpleNamespace(errors_without_a_gpu=own_errors),
            others=["packaging", "six"],
            releases=[release_of("click", version) for version in RELEASES],
            requirements=lambda release: (f"click=={release.version}", "packaging", "six"),
            subjects=lambda _: subjects,
        )
        walked = Walk(axis, Trials(axis, SimpleNamespace(measure=list, outcome=outcome)), tmp_path)
        held = [member.resolution.versions["packaging"] for member in walked.members()]
        return held, [(each.release, each.fails_with, each.works_with, each.stage) for each in walked.misfits]

    return run


def test_the_other_library_stays_while_all_works(walk):
    assert walk(lambda *_: True) == (["23.2"] * 4, [])


def test_it_moves_to_the_first_release_that_works_and_the_pair_is_named(walk):
    held, misfits = walk(lambda click, packaging: click < "8.2" or packaging >= Version("24.2"))
    assert (held, misfits) == (["23.2", "23.2", "24.2", "24.2"], [("8.2.1", "24.1", "24.2", "import")])


def test_it_comes_back_if_only_one_release_could_not_work_beside_it(walk):
    held, misfits = walk(lambda click, packaging: click != "8.1.8" or packaging >= Version("24.0"))
    assert (held, misfits) == (["23.2", "24.0", "23.2", "23.2"], [("8.1.8", "23.2", "24.0", "import")])


def test_a_release_that_fails_as_of_its_own_day_too_moves_nothing_and_blames_no_pair(walk):
    assert walk(lambda click, _: click != "8.1.8") == (["23.2"] * 4, [])


def test_an_error_that_only_a_machine_without_a_gpu_has_blames_no_pair(walk):
    found = walk(lambda click, packaging: click < "8.2" or packaging >= Version("24.2"), "0 active drivers")
    assert found == (["23.2", "23.2", "24.2", "24.2"], [])


def test_nothing_moves_for_a_release_that_itself_needs_a_gpu(walk):
    found = walk(lambda click, packaging: click < "8.2" or packaging >= Version("24.2"), "no GPU", ["no GPU"])
    assert found == (["23.2"] * 4, [])


def test_if_two_libraries_must_move_each_goes_no_further_than_it_must_and_neither_is_blamed(walk):
    found = walk(lambda click, packaging: click < "8.2" or packaging >= Version("24.1"), needs_six_from="8.2")
    assert found == (["23.2", "23.2", "24.1", "24.1"], [])
