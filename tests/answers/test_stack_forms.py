"""A STACK can be one or several releases, a series, or a build of a release."""

import json

import pytest

from compat.model.errors import UsageError
from compat.stacks.references import find_stacks, pins_in
from tests.published import ask, asked


@pytest.mark.parametrize(
    "text", ["jax==0.4.33,flax==0.9.0", " JAX == 0.4.33 , Flax==v0.9.0,", "jax 0.4.33, flax 0.9.0"]
)
def test_releases_are_read_as_people_type_them(text):
    assert pins_in(text) == {"jax": "0.4.33", "flax": "0.9.0"}


@pytest.mark.parametrize(
    ("load", "same_as"),
    [
        ("torch==2.9.0+cu128", "torch==2.9.0"),
        ("torch==2.7.x", "torch==2.7.1"),
        ("torch==2.7.*", "torch==2.7.1"),
        ("pytorch==2.7", "torch==2.7.0"),
    ],
)
def test_a_build_or_a_series_is_answered_as_its_release(load, same_as):
    answers = ask("torch==2.5.1", load)
    assert answers == ask("torch==2.5.1", same_as)
    assert answers["dcp"]["releases"]["load"] == pins_in(same_as)


def test_a_development_build_is_unknown_and_says_what_to_ask():
    answer = ask("torch==2.8.0", "torch==2.9.0a0+git1234abc")["dcp"]
    assert (answer["answer"], "between 2.9.0 and the release before" in answer["sentence"]) == ("unknown", True)


@pytest.mark.parametrize(
    ("stack", "words"),
    [
        ("torch==2.7.1,torch==2.8.0", "gives torch twice"),
        ("flax==0.10.0,torch==2.7.1", "both JAX and torch"),
        ("torch==2.7.1,pandas==2.2.0", "pandas is no library that is measured"),
        ("numpy==2.0.0", "name a library too"),
        ("torch==1.99.x", "no release of torch 1.99.x was measured"),
    ],
)
def test_a_wrong_stack_is_refused_with_its_cause(stack, words):
    with pytest.raises(UsageError, match=words):
        asked(stack, "torch==2.8.0")


def test_each_of_the_newest_stacks_gets_the_answer_that_was_promised(cli):
    save = "jax==0.4.33,flax==0.9.0"
    found = json.loads(cli("ask", "--save", save, "--newest", "--workload", "nnx", "--json").stdout)["workloads"]["nnx"]
    assert {name: ask(save, each["stack"])["nnx"]["answer"] for name, each in found.items()} == {
        name: each["answer"] for name, each in found.items()
    }
    assert found["flax"]["stopped_by"]


@pytest.mark.costly
def test_a_run_gets_the_releases_with_all_else_as_of_the_newest_ones_day():
    [stack] = find_stacks(["jax==0.4.33,flax==0.9.x"])["jax==0.4.33,flax==0.9.x"]
    assert {"jax==0.4.33", "flax==0.9.0"} <= set(stack.pins)
    assert stack.cutoff.startswith("2024-09-1")


@pytest.mark.costly
def test_torch_1_gets_the_python_under_which_it_imports_whether_it_is_pinned_or_of_the_day():
    pythons = {
        "torch==1.13.1,numpy==1.26.0": "3.10",
        "lightning==1.9.0": "3.10",
        "lightning==1.9.0,torch==2.0.1": "3.11",
    }
    assert {name: stack.python for name, [stack] in find_stacks(pythons).items()} == pythons


@pytest.mark.parametrize("workload", ["linen", "msgpack", "equinox"])
def test_a_release_that_fails_beside_a_newer_jax_is_a_no_although_an_older_one_works(workload):
    words = [ask(each, each)[workload]["answer"] for each in (f"optax==0.2.{n},jax==0.10.1" for n in (6, 7, 8))]
    assert words == ["yes", "no", "yes"]
