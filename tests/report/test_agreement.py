"""The page, the picture and `ask` give one answer, and it fits the results. tests/publishing reuses these tests."""

import functools
from xml.etree import ElementTree

import pytest

from compat.answers import answerer
from compat.findings.known import known_findings
from compat.report import documents
from compat.subjects.workloads import catalog
from tests.published import ask

pytestmark = pytest.mark.costly  # The tests share the answers for every cell.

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
# Only the first link redraws the whole page, which takes far longer than the grid alone.
COLOURS = """(link) => {
  history.replaceState(null, "", `#${new URLSearchParams(link)}`);
  readAddress();
  (link.workload ? drawGrid : show)();
  return [...document.querySelectorAll("#matrix button")].map((each) =>
    [each.dataset.save, each.dataset.load, each.className, each.lastChild.textContent]);
}"""
WORST_FIRST = ["no", "unknown", "care", "yes"]
FINE = ("pass", "changed", "unsupported")


def framework(reference):
    return "torch" if reference.startswith("torch") else "jax"


def moves(save, load):
    return catalog().moves[f"{framework(save)}-{framework(load)}"]


def answers_for(pairs, report, folder):
    """Return what `ask` says of each pair and move, for the workloads that the report has."""
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(answerer, "answerer_in", functools.cache(answerer.answerer_in))
        for pair in pairs:
            for move, on in moves(*pair).items():
                every = ask(*pair, on, "--results", str(folder))
                found[*pair, move] = {name: each for name, each in every.items() if name in report.workloads}
    return found


@pytest.fixture(scope="module")
def answers(cells, report, report_folder):
    return answers_for(cells, report, report_folder)


def assert_the_page_agrees(page, answers):
    links = [
        dict(zip(("save", "load", "saveOn", "loadOn"), (*key[:2], *moves(*key[:2])[key[2]]), strict=True))
        for key in answers
    ]
    for (key, by_workload), shown in zip(answers.items(), page.evaluate(SHOWN, links), strict=True):
        assert shown.keys() == by_workload.keys(), key
        for name, fields in shown.items():
            assert fields == {field: by_workload[name][field] for field in fields}, (key, name)


def test_the_page_says_what_ask_says(page, address, answers):
    page.goto(address)
    assert_the_page_agrees(page, answers)


def test_they_agree_on_releases_that_only_the_sweep_measured(page, address, report, report_folder):
    orbax, torch = "orbax-checkpoint=={}".format, "torch=={}".format
    pairs = [(orbax("0.11.19"), orbax("0.5.3")), ("0.6", orbax("0.11.19")), (orbax("0.7.0"), "0.8")]
    pairs += [(torch("2.15.0"), torch("2.3.0")), ("torch2.6", torch("2.15.0")), (torch("2.15.0"), orbax("0.4.0"))]
    page.goto(address)
    assert_the_page_agrees(page, answers_for(pairs, report, report_folder))


@pytest.mark.parametrize("move", ["same", "fewer", "more", "resplit"])
def test_a_cell_has_the_colour_of_the_chosen_workload_or_names_the_worst(page, address, report, cells, answers, move):
    page.goto(address)
    save_on, load_on = moves("0.6", "0.11")[move]
    for chosen in ("", *report.workloads):
        link = {"workload": chosen, "save": "0.6", "load": "0.11", "saveOn": save_on, "loadOn": load_on}
        buttons = page.evaluate(COLOURS, link)
        assert len(buttons) >= sum(framework(label) == "torch" for label in report.results.stacks) ** 2
        compared = [button for button in buttons if tuple(button[:2]) in cells]
        assert compared
        for save, load, colour, named in compared:
            by_workload = answers.get((save, load, move)) or answers[save, load, "same"]
            words = {name: each["answer"] for name, each in by_workload.items() if each["available"]}
            if chosen:
                assert colour == words.get(chosen, "unsupported"), (save, load, chosen)
            else:
                assert colour == min(words.values(), key=WORST_FIRST.index), (save, load)
                assert words[named] == colour if named else colour == "yes"


def test_the_picture_says_what_ask_says(report, cells, answers):
    drawn = {}
    for panel in ElementTree.fromstring(documents.svg(report)).iterfind("{*}g"):
        for square in panel.iterfind("{*}g"):
            whole, *bars = square.iterfind("{*}rect")
            others = {{"1": "fewer", "7": "more", "13": "resplit"}[bar.get("x")]: bar.get("class")[4:] for bar in bars}
            cell = square.get("data-save"), square.get("data-load")
            for move in moves(*cell) if cell in cells else ():
                drawn[*cell, move, panel.get("data-workload")] = others.get(move, whole.get("class"))
    assert drawn == {
        (*key, name): each["answer"] if each["available"] else "unsupported"
        for key, by_workload in answers.items()
        for name, each in by_workload.items()
    }


def failed_results(report, cells):
    own_model = (each for each in report.results.results if each.workload and not each.model)
    return [r for r in own_model if r.verdict not in FINE and (r.save, r.load) in cells]


def test_no_yes_stands_where_a_result_of_that_workload_failed(report, cells, answers):
    failed = failed_results(report, cells)
    assert len(failed) > 20
    for result in failed:
        # A rollback, and another split of a torch job, keep the topology.
        move = result.move if result.move in moves(result.save, result.load) else "same"
        by_workload = answers[result.save, result.load, move][result.workload]
        lost = {result.parts.get(part, "pass") for part in ("weights", "training")} - set(FINE)
        assert by_workload["answer"] in (("no",) if lost and move == result.move else ("no", "care")), result
        assert set(result.findings) <= set(by_workload["findings"]), result


def test_a_part_is_yes_only_where_its_result_passed(report, answers):
    passed = {
        (r.save, r.load, r.move, r.workload, part)
        for r in report.results.results
        for part, verdict in r.parts.items()
        if verdict in ("pass", "changed")
    }
    said = {
        (*key, name, part)
        for key, by_workload in answers.items()
        for name, each in by_workload.items()
        for part in each
    }
    said = {(*key, part) for *key, part in said if part != "answer" and answers[*key[:3]][key[3]][part] == "yes"}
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


def covered_answers(report, answers):
    """Yield each known finding with each answer that its rule covers."""
    stacks = report.results.stacks
    for (save, load, move), by_workload in answers.items():
        for entry in (each for each in known_findings().values() if not each.needs_a_fault):
            if entry.covers(stacks[save], stacks[load]) and covers_the_move(entry, *moves(save, load)[move]):
                for name in entry.workloads:
                    if name in by_workload and by_workload[name]["available"]:
                        yield entry, (save, load, move, name)


def test_each_finding_shows_in_every_move_that_its_rule_covers(report, answers):
    assert all(entry.workloads for entry in known_findings().values())
    covered = list(covered_answers(report, answers))
    assert covered
    for entry, (*key, name) in covered:
        answer = answers[*key][name]
        assert entry.id in answer["findings"] + answer["edge_cases"], (key, name)
