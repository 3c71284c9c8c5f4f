"""The edges are tried on real releases, which are resolved and not run: each outcome follows from the versions."""

from types import SimpleNamespace

import pytest

from compat.judge.errors import failure_outcome
from compat.model.files import revise
from compat.model.verdicts import Outcome
from compat.workflows.sweep.axes import chosen_axes
from compat.workflows.sweep.edges import Edges
from compat.workflows.sweep.flow import EDGES
from compat.workflows.sweep.trials import Trials
from tests.answers.small_axes import answerer_with, ask, axis

pytestmark = pytest.mark.costly


@pytest.fixture(scope="module")
def after_the_edges(tmp_path_factory):
    locks = tmp_path_factory.mktemp("locks")

    def measure(fails, *changed):
        def outcome(pair):
            versions = pair.saver.resolution.versions
            is_broken = fails(versions["optax"], versions["jax"])
            return failure_outcome("broken-stack", "AttributeError: no such option") if is_broken else Outcome("pass")

        answerer = answerer_with(*changed)
        for edge in EDGES.values():
            trials = Trials(chosen_axes(["optax"])[0], SimpleNamespace(measure=list, outcome=outcome))
            answerer = answerer_with(edge(Edges(trials, answerer.measurements, locks)))
        return answerer

    return measure


def word(answerer, optax, jax):
    return ask(answerer, *[f"optax=={optax},jax=={jax},equinox==0.11.9"] * 2)[0].word


def test_a_release_that_fails_where_an_earlier_one_works_becomes_a_no_that_names_the_pair(after_the_edges):
    assert word(answerer_with(), "0.2.4", "0.6.0") == "yes"
    answerer = after_the_edges(lambda *pair: pair == ("0.2.4", "0.6.0"))
    [misfit] = answerer.measurements.sweeps["optax"].misfits
    assert (misfit.release, misfit.other, misfit.fails_with, misfit.works_with) == ("0.2.4", "jax", "0.6.0", "0.4.38")
    assert [word(answerer, each, "0.6.0") for each in ("0.2.0", "0.2.4", "0.2.5")] == ["yes", "no", "yes"]
    assert word(answerer, "0.2.4", "0.4.38") == "yes"


def test_the_next_release_that_fails_at_the_same_place_gets_a_misfit_too(after_the_edges):
    answerer = after_the_edges(lambda optax, jax: optax != "0.2.5" and jax == "0.6.0")
    misfits = answerer.measurements.sweeps["optax"].misfits
    assert [(each.release, each.fails_with) for each in misfits] == [("0.2.0", "0.6.0"), ("0.2.4", "0.6.0")]


def test_a_failure_that_every_release_shares_blames_none_and_is_no_longer_a_yes(after_the_edges):
    answerer = after_the_edges(lambda _, jax: jax == "0.6.0")
    assert not answerer.measurements.sweeps["optax"].misfits
    assert [word(answerer, "0.2.4", each) for each in ("0.4.38", "0.6.0")] == ["yes", "unknown"]


@pytest.mark.parametrize(("failing", "expected"), [(None, "yes"), (("0.2.4", "0.4.30"), "unknown")])
def test_a_release_is_tried_beside_what_is_older_than_its_walk_had(after_the_edges, failing, expected):
    walked = axis("optax")
    late = walked.stacks["optax==0.2.4"]
    late = revise(late, packages=late.packages | {"jax": "0.4.38", "equinox": "0.11.9"})
    walked = revise(walked, stacks=walked.stacks | {"optax==0.2.4": late})
    assert word(answerer_with(walked), "0.2.4", "0.4.30") == "unknown"
    assert word(after_the_edges(lambda *pair: pair == failing, walked), "0.2.4", "0.4.30") == expected
