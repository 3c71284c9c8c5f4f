"""Say in a few words whether to resume, so that a reader of the page need not take in the whole answer first."""

from compat.answers.answer import STORED, Answer
from compat.findings.known import known_findings


def divergences(answer: Answer) -> list[str]:
    """Return the findings that lose nothing stored, first those with a way round them."""
    entries = (known_findings()[name] for name in answer.findings if name in known_findings())
    mild = (each for each in entries if each.verdict == "corrupt" and each.is_in_continuation)
    return [each.id for each in sorted(mild, key=lambda each: not each.workaround)]


def bottom_line(answer: Answer) -> str:
    """Return nothing unless our trainer gets its state back, and the answer's findings tell all the rest."""
    parts, mild = dict(answer.parts), divergences(answer)
    obstacles = [known_findings().get(name) for name in answer.findings if name not in mild]
    diverges = parts.get("continuation") == "no"
    is_restored = all(parts.get(part, "yes") == "yes" for part in STORED) and answer.failure in (None, "corrupt")
    has_more_to_say = (
        answer.word == "unknown"
        or "unknown" in parts.values()
        or answer.census
        or any(word not in ("yes", answer.own_word) for _, word in answer.also)
        or any(not each or (answer.model and each.needs_a_model) for each in obstacles)
    )
    if has_more_to_say or not is_restored or (diverges and not mild):
        return ""
    start = "You can resume" if "training" in parts else "You can load the weights"
    if obstacles:
        return f"{start}, unless this applies to your job:"
    if mild:
        return f"{start}, but {'the run goes' if diverges else 'some jobs go'} on differently:"
    return f"{start}."
