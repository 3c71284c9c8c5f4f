"""Every pair of stacks, class of move and workload: all outputs give one answer, and it fits the results."""

import functools
import itertools
import random
from xml.etree import ElementTree

import pytest

from compat.answers import answerer
from compat.findings.expected import shipped_expectations
from compat.model.locations import PUBLISHED
from compat.report import documents
from compat.stacks.catalog import named_stacks
from compat.subjects.training.catalog import catalog
from tests.conftest import slow
from tests.published import ask, published_report

# Each question is put to the page as a link, and its answers are read from what it then shows.
SHOWN = """(links) => links.map((link) => {
  history.replaceState(null, "", `#${new URLSearchParams(link)}`);
  readAddress();
  showAnswer();
  const badges = [...document.querySelectorAll("#answer .workload > summary > .badge")];
  return Object.fromEntries(badges.map((badge) => {
    const name = badge.closest("details").id.replace("answer-", "");
    const { findings, edges, parts } = answersOf(state, chosenMove()).get(name);
    return [name, { answer: badge.classList[1], findings, edge_cases: edges, ...parts }];
  }));
})"""
COLOURS = """(link) => {
  go(link, true);
  return [...document.querySelectorAll("#matrix button")].map((each) =>
    [each.dataset.save, each.dataset.load, each.className, each.lastChild.textContent]);
}"""
WORST_FIRST = ["no", "unknown", "care", "yes"]


def framework(reference):
    return "torch" if reference.startswith("torch") else "jax"


def moves(save, load):
    return catalog().moves[f"{framework(save)}-{framework(load)}"]


def answers_for(pairs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(answerer, "answerer_in", functools.cache(answerer.answerer_in))
        return {(*pair, move): ask(*pair, on) for pair in pairs for move, on in moves(*pair).items()}


@pytest.fixture(scope="module")
def asked():
    found = answers_for(published_report().results.cells)
    assert {key[:2] for key in found} == set(itertools.product(published_report().results.stacks, repeat=2))
    assert published_report().results.stacks.keys() == {n for n, stack in named_stacks().items() if stack.lock_name}
    return found


def assert_the_page_agrees(page, asked):
    links = [
        dict(zip(("save", "load", "saveOn", "loadOn"), (*key[:2], *moves(*key[:2])[key[2]]), strict=True))
        for key in asked
    ]
    for (key, told), shown in zip(asked.items(), page.evaluate(SHOWN, links), strict=True):
        assert shown.keys() == told.keys(), key
        for name, fields in shown.items():
            assert fields == {field: told[name][field] for field in fields}, (key, name)


def test_the_page_says_what_ask_says(page, address, asked):
    page.goto(address)
    assert_the_page_agrees(page, asked)


@pytest.mark.slow
def test_they_agree_on_releases_that_only_the_sweep_measured(page, address):
    references, draw = [side.reference for side in published_report().answerer.sides], random.Random(0)
    families = [[each for each in references if framework(each) == name] for name in ("jax", "torch")]
    pairs = [(draw.choice(each), draw.choice(each)) for each in (*families, references) for _ in range(60)]
    assert sum("==" in save or "==" in load for save, load in pairs) > 100
    page.goto(address)
    assert_the_page_agrees(page, answers_for(pairs))


@pytest.mark.parametrize("move", ["same", *map(slow, ("fewer", "more", "resplit"))])
def test_a_cell_has_the_colour_of_the_chosen_workload_or_names_the_worst(page, address, asked, move):
    page.goto(address)
    save_on, load_on = moves("0.6", "0.11")[move]
    for chosen in ("", *catalog().workloads):
        link = {"workload": chosen, "save": "0.6", "load": "0.11", "saveOn": save_on, "loadOn": load_on}
        cells = page.evaluate(COLOURS, link)
        assert len(cells) >= 6 * 6
        for save, load, colour, named in cells:
            told = asked.get((save, load, move)) or asked[save, load, "same"]
            words = {name: each["answer"] for name, each in told.items() if each["available"]}
            if chosen:
                assert colour == words.get(chosen, "unsupported"), (save, load, chosen)
            else:
                assert colour == min(words.values(), key=WORST_FIRST.index), (save, load)
                assert words[named] == colour if named else colour == "yes"


def test_the_picture_says_what_ask_says(asked):
    drawn = {}
    for panel in ElementTree.fromstring(documents.svg(published_report())).iterfind("{*}g"):
        for square in panel.iterfind("{*}g"):
            whole, *bars = square.iterfind("{*}rect")
            others = {{"1": "fewer", "7": "more", "13": "resplit"}[bar.get("x")]: bar.get("class")[4:] for bar in bars}
            cell = square.get("data-save"), square.get("data-load")
            for move in moves(*cell):
                drawn[*cell, move, panel.get("data-workload")] = others.get(move, whole.get("class"))
    assert drawn == {
        (*key, name): each["answer"] if each["available"] else "unsupported"
        for key, told in asked.items()
        for name, each in told.items()
    }


def test_no_yes_stands_where_a_result_of_that_workload_failed(asked):
    fine = ("pass", "changed", "unsupported")
    failed = [r for r in published_report().results.results if r.workload and r.verdict not in fine]
    assert len(failed) > 500
    for result in failed:
        # A rollback, and another split of a torch job, keep the topology.
        move = result.move if result.move in moves(result.save, result.load) else "same"
        told = asked[result.save, result.load, move][result.workload]
        lost = {result.parts.get(part, "pass") for part in ("weights", "training")} - set(fine)
        assert told["answer"] in (("no",) if lost and move == result.move else ("no", "care")), result
        assert set(result.findings) <= set(told["findings"]), result


def test_a_part_is_yes_only_where_its_result_passed(asked):
    passed = {
        (r.save, r.load, r.move, r.workload, part)
        for r in published_report().results.results
        for part, verdict in r.parts.items()
        if verdict in ("pass", "changed")
    }
    said = {(*key, name, part) for key, told in asked.items() for name, each in told.items() for part in each}
    said = {(*key, part) for *key, part in said if part != "answer" and asked[*key[:3]][key[3]][part] == "yes"}
    assert said
    assert said <= passed


def covers_the_move(entry, save_on, load_on):
    (ranks, each), (new_ranks, new_each) = (map(int, on.split("x")) for on in (save_on, load_on))
    rules = {
        "topology:changed": save_on != load_on,
        "devices:changed": ranks * each != new_ranks * new_each,
        "processes:changed": ranks != new_ranks,
        "processes:fewer": new_ranks < ranks,
        "processes:more": new_ranks > ranks,
    }
    return all(rules.get(need, True) for need in entry.needs)


def test_each_finding_shows_in_every_move_that_its_rule_covers(asked):
    stacks, shown = published_report().results.stacks, set()
    assert all(entry.workloads for entry in shipped_expectations().values())
    for (save, load, move), told in asked.items():
        for entry in (each for each in shipped_expectations().values() if not each.is_of_a_fault):
            if entry.covers(stacks[save], stacks[load]) and covers_the_move(entry, *moves(save, load)[move]):
                for name in (name for name in entry.workloads if name in told and told[name]["available"]):
                    assert entry.id in told[name]["findings"] + told[name]["edge_cases"], (save, load, move, name)
                    shown.add(entry.id)
    assert {finding.id for finding in published_report().results.findings if not finding.is_of_a_fault} <= shown


def test_the_answers_that_ship_are_those_of_the_published_results():
    assert answerer.answerer_in(PUBLISHED).evidence == published_report().answerer.evidence
