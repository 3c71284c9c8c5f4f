"""What a group's failure means: its verdict, and its message without this machine's paths."""

from pathlib import Path

from compat.judge.errors import failed
from compat.model.errors import UsageError
from compat.model.history import Checkpoint, Conduct
from compat.model.verdicts import Outcome, Verdict
from compat.processes.folders import links_in
from compat.processes.scrub import scrub
from compat.worker.messages import Action, Failure
from compat.worker.wire import storable


def outcome_of(failure: Failure, action: Action, conduct: Conduct, scratch: Path) -> Outcome:
    status, error = failure["status"], failure["error"]
    if status == "usage":
        return broken_contract(conduct, error)
    if status == "crash":
        error = f"{error} during {action}"
    verdict: Verdict = status if status != "error" else "save-error" if action == "save" else "load-error"
    error, traceback, origin = (
        scrub(text, scratch, *conduct.folders) for text in (error, failure["traceback"], failure["origin"])
    )
    during = failure["during"] or action
    # Ours come by the thousand. The user's error is given whole.
    return failed(verdict, error, traceback, origin, conduct.made_up_keys, during, failure["hung"], brief=conduct.ours)


def broken_contract(conduct: Conduct, message: str) -> Outcome:
    """In the user's code that ends the command. In ours it is our bug, which must not cost the other results."""
    if conduct.ours:
        return failed("harness-error", f"{conduct.name}: {message}")
    raise UsageError(f"{conduct.name}: {message}")


def told_of_the_move(failure: Failure, checkpoint: Checkpoint) -> Failure:
    """Say so when a load fails because the checkpoint holds the absolute path at which it was written."""
    if failure["status"] != "error" or not checkpoint.written_at:
        return failure
    old = str(checkpoint.written_at)
    links = [link for link in links_in(checkpoint.path) if link.readlink().is_relative_to(old)]
    error = failure["error"].replace(old, "<saved>")
    if links:
        link = links[0].relative_to(checkpoint.path)
        error += f"\n(the link {link} holds the absolute path of the folder that was saved)"
    elif old in failure["error"]:
        error += "\n(<saved> is where save wrote; load gets a copy elsewhere, so store paths relative to its directory)"
    return {**failure, "error": storable(error)}
