"""The page says "You can resume" only where nothing that the full answer says is left out by that."""

from dataclasses import replace

import pytest

from compat.answers.answer import Answer, Risk
from compat.findings.known import known_findings
from compat.report.site.bottom_line import bottom_line


def answer(weights="yes", training="yes", continuation="yes", **more):
    parts = ("weights", weights), ("training", training), ("continuation", continuation)
    return Answer("lightning", "same", parts, **more)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (answer(), "You can resume."),
        (replace(answer(), parts=(("weights", "yes"),)), "You can load the weights."),
        (answer(findings=("lightning-mid-epoch",)), "You can resume, but some jobs go on differently."),
        (answer(findings=("accelerate-shuffle",)), "You can resume, but some jobs go on differently."),
        (answer(findings=("weights-only",)), "You can resume, unless a finding below applies to your job."),
        (
            answer(continuation="no", failure="corrupt", findings=("lightning-rng",)),
            "You can resume, but the run goes on differently.",
        ),
    ],
)
def test_it_says_to_resume_if_the_state_comes_back(given, said):
    assert bottom_line(given) == said


def test_a_no_leads_to_its_findings_and_says_if_it_is_only_for_some_jobs():
    lost = answer(training="no", continuation="unknown", failure="load-error", findings=("adam-new-setting",))
    assert bottom_line(lost) == "Not as it is."
    assert bottom_line(answer(findings=("hf-rope-parameters",))) == "It depends on the model."
    name = "peft-default-adapter"
    risk = Risk(name, known_findings()[name].variant, loses_state=True)
    assert bottom_line(answer(findings=(name,), risks=(risk,))).startswith("Not if a finding below applies")


@pytest.mark.parametrize(
    "given",
    [
        answer(training="no", continuation="unknown", failure="load-error"),
        answer(weights="no", failure="corrupt"),
        answer(continuation="unknown"),
        answer(continuation="no", failure="load-error", findings=("lightning-rng",)),
        answer(continuation="no", failure="corrupt"),
        answer(continuation="no", failure="corrupt", findings=("weights-only",)),
        answer(findings=("new-in-this-run",)),
        answer(findings=("hf-merged-experts",), model="mixtral"),
        answer(also=(("rollback", "no"),)),
        answer(census=(("weights", 3), ("nothing", 90))),
        answer(unmeasured=("trl",)),
        answer().with_conflict("they do not install together"),
    ],
)
def test_it_leaves_any_other_answer_to_the_full_sentence(given):
    assert bottom_line(given) == ""
