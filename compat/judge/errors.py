"""Reduce an error message to what stays the same from one case to the next."""

import re

from compat.verdicts import Outcome, Symptom, Verdict

SIGNATURE_WORDS = 14
PARTICULARS = re.compile(
    r"""
    "[^"]*"? | (?<!\w)'[^']*'? | `[^`]*`
    | [(\[{].*[)\]}]?       # from the first bracket on, messages print shapes, trees and whole arrays
    | \S*(?:\w[./]\w|/|\d)\S*  # paths, dotted names, numbers
    """,
    re.X,
)


def error_signature(error: str) -> str:
    kind, _, message = error.partition(": ")
    text = PARTICULARS.sub("…", message.strip().partition("\n")[0])
    return f"{kind}: {' '.join(text.split()[:SIGNATURE_WORDS])}".rstrip(": ")


def failed(verdict: Verdict, error: str, traceback: str = "") -> Outcome:
    """The outcome of a save or load that returned nothing to compare."""
    text = " ".join(error.split())
    detail = text if len(text) <= 600 else f"{text[:600]}..."
    if verdict in ("unsupported", "harness-error"):
        return Outcome(verdict, detail, traceback=traceback)
    return Outcome(verdict, detail, (Symptom(verdict, f"{verdict}: {error_signature(error)}", text),), traceback)
