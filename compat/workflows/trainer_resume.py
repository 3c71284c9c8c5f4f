"""Judge whether a stack's Trainer would fill the model of a checkpoint from its files."""

import json
from collections.abc import Iterator
from typing import Any

from compat.checkpoints.formats.huggingface import RESUME_READER, TrainedModel
from compat.engine.evaluate import Evaluator
from compat.findings.known import known_findings
from compat.judge.records import nodes
from compat.model.results import StackInfo
from compat.model.verdicts import Outcome
from compat.model.wording import count_of
from compat.worker.messages import shorten_error
from compat.workflows import reading

# The known findings quote these words.
RENAMED, IN_PIECES = "the files hold weights under other names", "the files hold weights in other pieces"


def resume_outcome(model: TrainedModel, stack: str, evaluator: Evaluator) -> Outcome | None:
    """Return how the stack's Trainer loads the model's weights, or None if the stack has no Trainer."""
    if model.obstacle:
        return Outcome("unsupported", f"{model.name} was not built: {model.obstacle}")
    ending = reading.ask_library(RESUME_READER, model.weights.path, stack, False, evaluator)
    if ending.outcome.verdict == "unsupported":
        return None
    if ending.outcome.verdict != "pass":
        error = shorten_error(" ".join(ending.outcome.detail.split()), 400)
        return Outcome(ending.outcome.verdict, f"the Trainer cannot load the weights of {model.name}: {error}")
    [seen] = (json.loads(path[-1]) for path, node in nodes(ending.loaded[0]["state"]) if node["kind"] != "container")
    return _judge(model, seen)


def findings_behind(outcome: Outcome, load: StackInfo) -> Iterator[str]:
    """Yield the known findings that have this loss of weights as their symptom, in such a stack."""
    quotes = [quote for quote in (RENAMED, IN_PIECES) if quote in outcome.detail]
    for entry in known_findings().values():
        if set(quotes) & set(entry.symptom) and any(block.admits("load", load) for block in entry.where):
            yield entry.id


def _judge(model: TrainedModel, seen: dict[str, Any]) -> Outcome:
    if "obstacle" in seen:
        return Outcome("unsupported", f"{model.name} was not examined: {seen['obstacle']}")
    weights, example = f"{count_of(seen['weights'], 'weight')} of {model.name}", f"such as {seen['example']}"
    if seen["unfilled"]:
        loss = f"the Trainer would train on without loading {seen['unfilled']:,} of the {weights}, {example}"
        # Only if from_pretrained does convert them is the cause a known finding, and its workaround of use.
        causes = {True: RENAMED if seen["only_renamed"] else IN_PIECES, False: "from_pretrained misses weights too"}
        own_code = "the code that auto_map names may differ, and was not run" * model.has_remote_twin
        return Outcome("corrupt", "; ".join(filter(None, [loss, causes.get(seen["from_pretrained_fills"]), own_code])))
    if seen["surplus"]:
        surplus = count_of(seen["surplus"], "stored tensor")
        return Outcome(
            "unsupported", f"{model.name} has no place for {surplus}, {example}, so it is not the whole model"
        )
    return Outcome("pass", f"the Trainer leaves none of the {weights} unloaded")
