"""These types say how a save and a load turned out."""

from dataclasses import dataclass
from typing import Literal

from compat.model.secrets import redact
from compat.worker.messages import Phase

Verdict = Literal[
    "pass", "changed", "corrupt", "save-error", "load-error", "crash", "unsupported", "broken-stack", "harness-error"
]
# These verdicts make a finding. The worst comes first.
FAILURES: tuple[Verdict, ...] = ("corrupt", "crash", "load-error", "save-error", "broken-stack", "changed")
SILENT: tuple[Verdict, ...] = ("corrupt", "changed")
COMPARED: tuple[Verdict, ...] = ("pass", *SILENT)
NOT_MEASURED: tuple[Verdict, ...] = ("unsupported", "broken-stack", "harness-error")
# One of these words answers "can I resume?".
Word = Literal["yes", "care", "no", "unknown"]
TextPath = tuple[str, ...]
# The detail of a result begins with this if all that was stored came back.
GOES_ON_DIFFERENTLY = "the state came back, but the run goes on differently"


@dataclass(frozen=True)
class Symptom:
    """A symptom is one thing that went wrong. Its signature names no key, size or value."""

    verdict: Verdict
    signature: str
    text: str
    path: TextPath = ()
    # Two things tell errors with one signature apart: the names in the message, and where it was raised.
    names: tuple[str, ...] = ()
    origin: str = ""
    # These two are set for a failure that left nothing to compare.
    during: Phase | None = None
    hung: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", redact(self.text))
        object.__setattr__(self, "path", tuple(map(redact, self.path)))

    @property
    def is_in_continuation(self) -> bool:
        """Return whether it lies in what the run does next, and not in what was stored."""
        return bool(self.path) and self.path[0].startswith("next_")

    @property
    def fingerprint(self) -> str:
        """Return a text that all symptoms of one bug share, and no others."""
        text = self.signature
        if self.names and text.endswith(": …"):
            text = text.removesuffix("…") + " ".join(self.names)
        elif self.names:
            text += f" ({', '.join(self.names)})"
        return f"{text} in {self.origin}" if self.origin else text


@dataclass(frozen=True)
class Outcome:
    """This is how a trial turned out. Its text may quote a user's values and notes, so secrets are masked."""

    verdict: Verdict
    detail: str = ""
    symptoms: tuple[Symptom, ...] = ()
    traceback: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "detail", self.detail and redact(self.detail))

    def shows(self, fingerprint: str) -> Symptom | None:
        return next((symptom for symptom in self.symptoms if symptom.fingerprint == fingerprint), None)
