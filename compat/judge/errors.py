"""Reduce an error message to what stays the same from one case to the next."""

import re
from collections.abc import Collection

from compat.model.verdicts import Outcome, Symptom, Verdict
from compat.worker.messages import Phase, shorten_error

SIGNATURE_WORDS = 14
NAMES_KEPT = 3
BRIEF = 600
PARTICULARS = re.compile(
    r"""
    "[^"]*"? | (?<!\w)'[^']*'? | `[^`]*`
    | <(?:checkpoint|saved)>\S*
    | [(\[{].*[)\]}]?       # from the first bracket on, messages print shapes, trees and whole arrays
    | \S*(?:\w[./]\w|/|\d)\S*  # paths, dotted names, numbers
    """,
    re.X,
)
# This matches a quoted name, or a dotted one.
NAME = re.compile(r"""(?<!\w)(['"`])[\w.]+\1|(?<![^\s])\w+(?:\.\w+)+(?![^\s.,:;])""")
# In these messages the name is all that matters.
ONLY_A_NAME = re.compile(r"""^['"][^'"]*['"]$|(?:attribute|module named|name) ['"][\w.]+['"]""")
# Python words these itself, so one message stands for any number of bugs.
GENERIC = ("KeyError", "IndexError", "AttributeError", "TypeError", "NameError", "ZeroDivisionError")


def error_signature(error: str) -> str:
    """Return the error's type and first words, without the paths, names and numbers that vary."""
    kind, message = _first_line(error)
    return f"{kind}: {' '.join(PARTICULARS.sub('…', message).split()[:SIGNATURE_WORDS])}".rstrip(": ")


def names_in(error: str, made_up_keys: Collection[str] | None = None) -> tuple[str, ...]:
    """Return the names in an error that a person would search for, without those that a case made up."""
    message = _first_line(error)[1].partition(" <- ")[0]
    if made_up_keys is None:
        names = [match[0] for match in NAME.finditer(re.split(r"[(\[{]", message)[0])]
    else:
        names = [name[0] for found in ONLY_A_NAME.findall(message) for name in NAME.finditer(found)]
        own = {word for key in made_up_keys for word in re.findall(r"\w+", key)}
        names = [name for name in names if own.isdisjoint(re.findall(r"\w+", name))]
    # Ranks, layers and sizes are numbered, and one bug meets many of them.
    numbered = (re.sub(r"[^\W_]*\d[^\W_]*", "#", name) for name in names)
    return tuple(dict.fromkeys(name for name in numbered if re.search(r"[^\W\d]", name)))[:NAMES_KEPT]


def failure_outcome(
    verdict: Verdict,
    error: str,
    traceback: str = "",
    origin: str = "",
    made_up_keys: Collection[str] | None = None,
    during: Phase | None = None,
    hung: bool = False,
    brief: bool = True,
) -> Outcome:
    """Return the outcome of a save or a load that gave nothing to compare."""
    text = " ".join(error.split())
    detail = shorten_error(text, BRIEF) if brief else text
    if verdict in ("unsupported", "harness-error"):
        return Outcome(verdict, detail, traceback=traceback)
    signature, names = error_signature(error), names_in(error, made_up_keys)
    kind, _, words = signature.partition(": ")
    says_little = kind in GENERIC or not words.strip("… ")
    symptom = Symptom(verdict, f"{verdict}: {signature}", text, (), names, origin if says_little else "", during, hung)
    return Outcome(verdict, detail, (symptom,), traceback)


def _first_line(error: str) -> tuple[str, str]:
    kind, _, message = error.partition(": ")
    return kind, message.strip().partition("\n")[0]
