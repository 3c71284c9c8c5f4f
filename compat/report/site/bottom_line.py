"""Say in a few words whether to resume, so that a reader of the page need not take in the whole answer first."""

from compat.answers.answer import Answer
from compat.findings.known import known_findings


def divergences(answer: Answer) -> list[str]:
    """Return the findings that lose nothing stored, first those with a way round them."""
    entries = (known_findings()[name] for name in answer.findings if name in known_findings())
    mild = (each for each in entries if each.verdict == "corrupt" and each.is_in_continuation)
    return [each.id for each in sorted(mild, key=lambda each: not each.workaround)]


def bottom_line(answer: Answer) -> str:
    """Return nothing unless the answer's findings, which follow this line, tell all the rest."""
    parts, mild = dict(answer.parts), divergences(answer)
    obstacles = [known_findings().get(name) for name in answer.findings if name not in mild]
    if answer.word == "unknown" or answer.conflict or not all(obstacles):
        return ""
    if answer.lost:
        return "Not as it is." if obstacles else ""
    diverges = parts.get("continuation") == "no"
    depends_on_model = any(each and each.needs_a_model for each in obstacles)
    has_more_to_say = (
        "unknown" in parts.values()
        or answer.census
        or any(word not in ("yes", answer.own_word) for _, word in answer.also)
        or (answer.model and depends_on_model)
        or (diverges and not (mild and answer.failure == "corrupt"))
    )
    if has_more_to_say:
        return ""
    start = "You can resume" if "training" in parts else "You can load the weights"
    if depends_on_model:  # other models may fail in other ways, so nothing is promised for them
        return "It depends on the model."
    if answer.word == "no":
        return f"Not if a finding below applies to your job. Otherwise {start.lower()}."
    if obstacles:
        return f"{start}, unless a finding below applies to your job."
    if mild:
        return f"{start}, but {'the run goes' if diverges else 'some jobs go'} on differently."
    return f"{start}."
