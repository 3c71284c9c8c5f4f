"""Break a rehearsal down into checks. Each becomes a result in results.json, and a test case in junit.xml."""

from dataclasses import dataclass

from compat.model.rehearsal import PART_OF, Kill, Loss, Rehearsal
from compat.model.setup import PARTS, Part
from compat.model.verdicts import GOES_ON_DIFFERENTLY, Verdict
from compat.model.wording import join_with_and


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Verdict
    detail: str = ""
    excuse: str = ""  # why it does not count, although it did not pass

    @property
    def fails(self) -> bool:
        return self.verdict != "pass" and not self.excuse


def checks_of(rehearsal: Rehearsal) -> list[Check]:
    """Return a check for each part and each kill. Some check fails if and only if the rehearsal is not accepted."""
    checks = [_part_check(rehearsal, part) for part in PARTS]
    checks += [_kill_check(rehearsal, number, kill) for number, kill in enumerate(rehearsal.kills, 1)]
    if not (rehearsal.is_accepted or any(check.fails for check in checks)):
        # No part is to blame if, say, the trainer is not deterministic.
        checks.append(Check("answer", "corrupt" if rehearsal.answer == "no" else "unsupported", rehearsal.summary))
    return checks


def place_of(loss: Loss, rehearsal: Rehearsal) -> str:
    """Say where a loss first shows. The rank is left out if all that was lost shows on the first."""
    names_ranks = any(each.rank for each in rehearsal.differences)
    return f"step {loss.step:,}" + (f" on rank {loss.rank}" if names_ranks else "")


def _part_check(rehearsal: Rehearsal, part: Part) -> Check:
    word = getattr(rehearsal, part)
    if word == "yes":
        return Check(part, "pass")
    if word == "unknown":
        return Check(part, "unsupported", f"not known: {rehearsal.summary}", _general_excuse(rehearsal))
    losses = [loss for loss in rehearsal.differences if PART_OF[loss.lost] == part]
    lines = [f"{loss.lost}, at {place_of(loss, rehearsal)}: {loss.detail}\n{loss.cure}".strip() for loss in losses]
    detail = "\n".join(lines) or rehearsal.summary
    if losses and (part, rehearsal.weights, rehearsal.training) == ("continuation", "yes", "yes"):
        detail = f"{GOES_ON_DIFFERENTLY}: {detail}"
    names = dict.fromkeys(n for n in (*rehearsal.lost, *(loss.lost for loss in losses)) if PART_OF[n] == part)
    is_allowed = bool(names) and all(name in rehearsal.allowed for name in names)
    excuse = f"--allow accepts the loss of {join_with_and(names)}" if is_allowed else _general_excuse(rehearsal)
    return Check(part, "load-error" if rehearsal.output and not losses else "corrupt", detail, excuse)


def _kill_check(rehearsal: Rehearsal, number: int, kill: Kill) -> Check:
    name = f"kill {number}, before {kill.before}"
    if kill.survives:
        return Check(name, "pass", kill.detail)
    return Check(name, "unsupported" if kill.survives is None else "corrupt", kill.detail, _general_excuse(rehearsal))


def _general_excuse(rehearsal: Rehearsal) -> str:
    if not rehearsal.is_accepted:
        return ""
    return "the answer is yes" if rehearsal.answer == "yes" else f"--allow accepts {join_with_and(rehearsal.allowed)}"
