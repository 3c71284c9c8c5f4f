"""An answer quotes an error in whole words, and never a resolver's report."""

import pytest

from compat.report.words import brief_error
from compat.worker.messages import shorten_error

UNBUILT = "Failed to build `deepspeed==0.13.0` cause: The build backend returned an error cause: Call to ... ation`."
UNRESOLVED = "No solution found when resolving dependencies cause: Because numpy==2.5.0 has no usable wheels and you"


@pytest.mark.parametrize(
    ("text", "brief"),
    [
        (
            f"one side does not install ({UNBUILT})",
            "one side does not install (deepspeed==0.13.0 does not install here)",
        ),
        (UNRESOLVED, "numpy==2.5.0 does not install here"),
        ("they fail (RuntimeError: no Trainer <- ImportError: no name)", "they fail (RuntimeError: no Trainer)"),
        (shorten_error("seventeen " * 40, 130), "seventeen " * 6 + "…"),
        ("ValueError: short.", "ValueError: short"),
    ],
)
def test_an_error_is_cut_at_a_word_and_its_brackets_close(text, brief):
    assert brief_error(text) == brief
