"""What a save and a load came to."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal[
    "pass", "changed", "corrupt", "save-error", "load-error", "crash", "unsupported", "broken-stack", "harness-error"
]
# The verdicts that make a finding, worst first.
FAILURES: tuple[Verdict, ...] = ("corrupt", "crash", "load-error", "save-error", "broken-stack", "changed")
SILENT: tuple[Verdict, ...] = ("corrupt", "changed")
COMPARED: tuple[Verdict, ...] = ("pass", *SILENT)


@dataclass(frozen=True)
class Symptom:
    """One thing that went wrong. Symptoms of one fault share a signature, which names no key, size or value."""

    verdict: Verdict
    signature: str
    text: str
    path: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str = ""
    symptoms: tuple[Symptom, ...] = ()
    traceback: str = ""

    def shows(self, signature: str) -> Symptom | None:
        return next((symptom for symptom in self.symptoms if symptom.signature == signature), None)
