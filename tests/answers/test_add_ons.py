"""A library such as PEFT changes how others save, so their workloads alone never answer for a job that holds it."""

import pytest

from compat.answers.answerer import Answerer
from compat.model.measurements import NO_MEASUREMENTS, Batch, Heading, Verdicts, add_batch, fold_table
from compat.model.results import StackInfo
from compat.report.ask import status_of

OLD = {"torch": "2.13.0", "transformers": "5.14.1", "peft": "0.19.1", "deepspeed": "0.19.2"}
NEW = {"torch": "2.16.0", "transformers": "5.27.1", "peft": "0.22.0", "deepspeed": "0.20.4"}
PASS = Verdicts(parts=dict.fromkeys(("weights", "training", "continuation"), "pass"))
REFUSED = Verdicts(parts=PASS.parts | dict.fromkeys(("training", "continuation"), "load-error"))


@pytest.fixture
def ask(write):
    def table(workload, move, load_on):
        verdicts = REFUSED if (workload, move) == ("deepspeed", "fewer") else PASS
        cells = dict.fromkeys([(0, 0), (0, 1), (1, 0), (1, 1)], verdicts)
        return fold_table(Heading(workload, "", move, "2x1", load_on), 2, cells)

    stacks = {f"s{n}": StackInfo(python="3.11", packages=each, framework="torch") for n, each in enumerate((OLD, NEW))}
    moves = ("same", "2x1"), ("fewer", "1x1")
    tables = [table(workload, *move) for workload in ("torch-save", "peft", "deepspeed") for move in moves]
    answerer = Answerer(add_batch(NO_MEASUREMENTS, Batch(date="2026", stacks=stacks, tables=tables)))

    def answer(workload, before, after, on=(None, None)):
        texts = ("\n".join(map("==".join, versions.items())) for versions in (before, after))
        files = tuple(str(write(f"{n}.txt", text)) for n, text in enumerate(texts))
        found = answerer.answer_all(answerer.known.questions(files, on), [workload])
        return status_of(found), {each.workload: (each.word, each.unmeasured) for each in found}

    return answer


def test_measured_releases_get_the_answers_of_their_own_workloads_too(ask):
    status, answers = ask("torch-save", OLD, NEW)
    assert (status, answers.keys(), answers["torch-save"]) == (0, {"torch-save", "peft", "deepspeed"}, ("yes", ()))
    assert ask("torch-save", NEW, NEW) == (0, {"torch-save": ("yes", ())})


def test_the_no_of_an_add_on_is_not_hidden_by_asking_for_another_workload(ask):
    status, answers = ask("torch-save", NEW, NEW, on=("8", "4"))
    assert (status, answers["deepspeed"][0]) == (1, "no")


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({"peft": "0.21.0"}, "peft"),
        ({"peft": "9.0.0"}, "peft"),
        ({"peft": OLD["peft"]}, "peft"),  # it was measured, but never with this transformers
        ({"deepspeed": "0.20.1"}, "deepspeed"),
        ({"deepspeed": OLD["deepspeed"]}, "deepspeed"),
    ],
)
def test_releases_that_never_ran_together_get_no_yes_from_any_workload(ask, other, named):
    for workload in ("torch-save", named):
        status, answers = ask(workload, OLD, NEW | other)
        assert (status, answers[workload]) == (1, ("unknown", (named,)))
