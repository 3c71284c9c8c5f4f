"""The page, the picture and `ask` give one answer, and it fits the results. tests/publishing reuses these tests."""

# ruff: noqa: E501
import functools
import itertools
import random
from xml.etree import ElementTree

import pytest

from compat.answers import answerer
from compat.findings.known import known_findings
from compat.model.architectures import Architecture
from compat.model.libraries import foundations
from compat.model.runtimes import RUNTIMES
from compat.report import documents
from compat.report.words import answer_sentence
from compat.subjects.registries import workloads_with_models
from compat.subjects.workloads import catalog
from tests.browser import visit
from tests.published import ask

pytestmark = pytest.mark.costly  # The tests share the answers for every cell.

# Each question is put to the page as a link. It gives its answer, and the two stacks that its commands name.
SHOWN = """async (links) => {
  await Promise.all(data.workloads.map(({ name }) => loadPart(answersPart(name))));
  return links.map((link) => {
    history.replaceState(null, "", `#${new URLSearchParams(link)}`);
    readAddress();
    const question = currentQuestion();
    const answer = lookUp(question.workload, question.save, question.load, question.move, question.model);
    if (!answer) return [null, null, question.save.versions, question.load.versions];
    const panel = el("div", {}, workloadAnswer(question, answer));
    const [word, sentence] = [".verdict > .badge", "#in-full"].map((each) => panel.querySelector(each));
    const fields = { answer: word.classList[1], sentence: sentence.textContent, findings: answer.findings, edge_cases: edgeCasesOf(answer), ...answer.parts };
    return [fields, STEPS.map((step) => referenceOf(question[step], question.workload)), question.save.versions, question.load.versions];
  });
}"""
COLOURS = """async (link) => {
  await go({ at: "grid", ...link }, true);
  return [...document.querySelectorAll("#matrix button")].map((each) => [each.dataset.save, each.dataset.load, each.className]);
}"""
# For each table of releases: how many pairs it has, and those of them for which the form gives another answer.
BLOCKS = """async ([workload, framework, name]) => {
  await loadPart(answersPart(workload));
  const { libraries } = composedFor(workload, framework);
  const { releases } = libraries.find((library) => library.name === name);
  const drawn = el("div", {}, releaseTable(workload, framework, name));
  const within = (heading) => releases.slice(...[0, -1].map((end) => releases.findIndex(({ version }) => version === heading.textContent.split(" \\u2013 ").at(end)) - end));
  const references = new Map(releases.map((release) => [release, referenceOf(measuredSide(workload, framework, name, release), workload)]));
  const columns = [...drawn.querySelectorAll("thead th")].map(within);
  const pairs = [...drawn.querySelectorAll("tbody tr")].flatMap((row) => [...row.querySelectorAll("button")].flatMap((block, n) =>
    within(row.cells[0]).flatMap((save) => columns[n].map((load) => [references.get(save), references.get(load), block.className]))));
  return [pairs.length - releases.length ** 2, pairs.filter(([save, load, colour]) => {
    Object.assign(state, { workload, framework, save, load, saveOn: "", model: "" });
    const question = currentQuestion();
    return wordOf(lookUp(workload, question.save, question.load, question.move)) !== colour;
  })];
}"""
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


def test_the_page_says_what_ask_says(page, address, answers):
    asked = [(key, name) for key, by_workload in answers.items() for name in by_workload]
    fields = "save", "load", "saveOn", "loadOn", "workload"
    links = [dict(zip(fields, (*key[:2], *moves(*key[:2])[key[2]], name), strict=True)) for key, name in asked]
    visit(page, address)
    for (key, name), (shown, *_) in zip(asked, page.evaluate(SHOWN, links), strict=True):
        assert shown == {field: answers[key][name][field] for field in shown}, (key, name)


def swept(report):
    """Yield each workload and framework whose libraries all have an axis."""
    for name, framework in itertools.product(report.workloads, RUNTIMES):
        if name in catalog().workloads_between(framework, framework):
            yield from [(name, framework)] * report.answerer.composer(name, framework).has_every_axis


def random_link(report, workload, framework, draw):
    """Each side begins as a measured one, and then some of its libraries are set to any release, or left open."""
    names, stops = catalog().workloads[workload].rests_on(framework), report.answerer.axes(framework).stops

    def side():
        stop = draw.choice(stops[draw.choice(names)])
        pins = {name: stop.versions.packages.get(name, "").partition("+")[0] for name in names}
        pins = {name: each for name, each in pins.items() if report.answerer.axes(framework).stop(name, each)}
        pins = pins if draw.random() < 0.6 else {}
        pins |= {name: draw.choice(stops[name]).release.version for name in names if draw.random() < 0.2}
        return ",".join(map("==".join, (pins | {stop.library: stop.release.version}).items()))

    on = draw.choice(list(catalog().moves[f"{framework}-{framework}"].values()))
    types = sorted({table.model.partition(".")[0] for table in report.measurements.run.tables if table.model})
    model = draw.choice(["", "", "llama", "mixtral", "no_such", draw.choice(types)]) * (
        workload in workloads_with_models()
    )
    sides = {"save": side(), "load": side(), "saveOn": on[0], "loadOn": on[1]}
    return {"workload": workload, "framework": framework, "model": model, **sides}


def test_they_agree_on_any_releases_of_each_library(page, address, report, questions):
    draw, known, words = random.Random(0), report.answerer.known, set()
    links = [random_link(report, *each, draw) for each in swept(report) for _ in range(questions)]
    visit(page, address)
    for link, (shown, references, filled, loading) in zip(links, page.evaluate(SHOWN, links), strict=True):
        if not shown:  # a library that was left open has no release of that day
            assert not all((*filled.values(), *loading.values())), link
            continue
        name, model = link["workload"], Architecture(type=link["model"]) if link["model"] else None
        [question] = known.questions(references, (link["saveOn"], link["loadOn"]))
        answer = report.answerer.answer(name, question.save, question.load, question.move, model)
        if answer.measured_on and question.move == "resplit" and shown["answer"] == "unknown":
            continue  # No axis has that move, and only `ask` lets a named stack stand in.
        said = {"answer": answer.word, "findings": list(answer.findings), **answer.parts_with_risks}
        assert said == {field: shown[field] for field in said}, link
        assert shown["sentence"] == answer_sentence(answer) or answer.conflict or answer.gap, link
        edges = report.answerer.edge_cases(answer, question.save, question.load)
        assert (
            set(edges) >= set(shown["edge_cases"]) >= {e for e in edges if known_findings()[e].packages <= set(filled)}
        ), link
        axes, given = known.axes(link["framework"]), dict(pin.split("==") for pin in link["save"].split(","))
        days = {each: axes.stop(each, filled[each]).release.day for each in filled if each not in foundations()}
        assert given.items() <= filled.items() and max(days.values()) == max(map(days.get, given)), link
        words.add((answer.word, bool(answer.conflict)))
    assert words >= {("yes", False), ("care", False), ("no", False), ("no", True), ("unknown", False)}


def test_each_block_of_each_table_of_releases_holds_only_pairs_with_its_answer(page, address, report):
    visit(page, address)
    tables = [
        (name, each, library) for name, each in swept(report) for library in catalog().workloads[name].rests_on(each)
    ]
    assert len(tables) > 10
    assert {table: page.evaluate(BLOCKS, table) for table in tables} == {table: [0, []] for table in tables}


@pytest.mark.parametrize("move", ["same", "fewer", "more", "resplit"])
def test_a_cell_has_the_colour_of_the_chosen_workload(page, address, report, cells, answers, move):
    visit(page, address)
    save_on, load_on = moves("0.6", "0.11")[move]
    for chosen in report.workloads:
        buttons = page.evaluate(COLOURS, {"workload": chosen, "saveOn": save_on, "loadOn": load_on})
        compared = [button for button in buttons if tuple(button[:2]) in cells]
        assert compared
        for save, load, colour in compared:
            said = (answers.get((save, load, move)) or answers[save, load, "same"])[chosen]
            assert colour == (said["answer"] if said["available"] else "unsupported"), (save, load, chosen)


def test_the_readmes_picture_is_the_grid_that_the_site_opens_on(page, address, report_folder):
    visit(page, address)
    squares = ElementTree.parse(report_folder / "grid.svg").iterfind("{*}g[@data-save]")
    drawn = [[square.get(name) for name in ("data-save", "data-load", "class")] for square in squares]
    assert sorted(drawn) == sorted(page.evaluate(COLOURS, {}))
    assert "yes" in {colour for *_, colour in drawn}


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
