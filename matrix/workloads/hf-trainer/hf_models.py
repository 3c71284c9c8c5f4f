"""List the models that this transformers registers, and build a tiny one of each without any download."""

import copy
import inspect
import math
import re
import tempfile
from functools import cache
from typing import Any
from unittest import SkipTest

import torch
import transformers
from hf_shrinking import RULE_SETS, shrink
from torch.overrides import TorchFunctionMode
from transformers.models.auto import modeling_auto

TASKS = ("CAUSAL_LM", "SEQ_TO_SEQ_CAUSAL_LM", "MASKED_LM", "IMAGE_TEXT_TO_TEXT", "VISION_2_SEQ", "IMAGE_CLASSIFICATION")
MOST_ELEMENTS = 5_000_000
BATCH, LENGTH, IMAGE_SIZE = 2, 8, 64


@cache
def _members_of(task: str) -> frozenset[str]:
    table = getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES", {})
    return frozenset(
        f"{model_type}.{name}"
        for model_type, names in table.items()
        for name in ([names] if isinstance(names, str) else names)
    )


def members() -> list[str]:
    """Return each registered model as "MODEL_TYPE.ClassName"."""
    return sorted(frozenset().union(*map(_members_of, TASKS)))


def model_class(member: str) -> Any:
    if not any(member in _members_of(task) for task in TASKS):
        raise SkipTest(f"transformers {transformers.__version__} does not register {member}")
    try:
        return getattr(transformers, member.rpartition(".")[2])
    except (AttributeError, ImportError, RuntimeError) as error:
        raise SkipTest(f"could not be built: {reason_of(error)}") from None


def default_config(member: str) -> Any:
    """Return the library's default config, or the part of it that this class takes, such as the text model's."""
    config, wanted = transformers.CONFIG_MAPPING[member.rpartition(".")[0]](), model_class(member).config_class
    return next((part for part in (config, *vars(config).values()) if type(part) is wanted), config)


def tiny_config(member: str) -> Any:
    """Return the first shrunk config that survives config.json, and whose model runs forward and backward."""
    model_class(member)
    try:
        default = default_config(member)
    except Exception as error:
        raise SkipTest(f"could not be built: it has no default config: {reason_of(error)}") from None
    reasons, tried = [], []
    for rules in RULE_SETS:
        try:
            if (fields := shrink(default.to_dict(), rules)) in tried:
                continue
            tried.append(copy.deepcopy(fields))
            config = _through_json(type(default).from_dict(fields))
            _prove(member, config)
        except Exception as error:
            reasons.append(reason_of(error))
        else:
            return config
    raise SkipTest(f"could not be built: {reasons[0]}")


def build(member: str, config: Any, seed: int) -> Any:
    torch.manual_seed(seed)
    return model_class(member)._from_config(copy.deepcopy(config), attn_implementation="eager")


def logits(model: Any) -> torch.Tensor:
    """Return the model's output for a fixed input. A model that can do without an image gets text only."""
    parameters, inputs = inspect.signature(model.forward).parameters, {}
    tokens = 10 + torch.arange(BATCH * LENGTH).reshape(BATCH, LENGTH) * 7 % 23
    takes_text = "input_ids" in parameters or model.main_input_name == "input_ids"
    if takes_text:
        inputs["input_ids"] = tokens
    if "bbox" in parameters and "decoder_input_ids" in parameters:
        inputs["bbox"] = torch.zeros(BATCH, LENGTH, 4)
    for name in {"decoder_input_ids", "qformer_input_ids"} & set(parameters):
        inputs[name] = tokens.flip(1)
    if not takes_text or model.main_input_name == "pixel_values":
        inputs["pixel_values"] = _images(model.config)
    output = model(**inputs)
    return output.logits if "logits" in output else output[0]


def _images(config: Any) -> torch.Tensor:
    config = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    size = getattr(config, "image_size", None) or IMAGE_SIZE
    shape = (BATCH, getattr(config, "num_channels", 3), *((size, size) if isinstance(size, int) else size))
    return (torch.arange(math.prod(shape)) ** 2 % 251 / 128 - 1).reshape(shape)


def _through_json(config: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        return type(config).from_pretrained(folder)


def _prove(member: str, config: Any) -> None:
    with _AllocationLimit():
        model = build(member, config, seed=0)
    for _ in range(2):  # a model that keeps state between steps fails only in the second
        output = logits(model.train())
        if not output.isfinite().all():
            raise ValueError("its logits are not finite")
        output.square().mean().backward()
    if not all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None):
        raise ValueError("its gradients are not finite")


class _AllocationLimit(TorchFunctionMode):
    """Stop a build before it takes much memory. Many older models cannot be sized on the meta device."""

    elements = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn):
            shape = kwargs.get("size", args[0] if args and isinstance(args[0], (tuple, list)) else args)
            self.elements += math.prod(shape)
            if self.elements > MOST_ELEMENTS:
                raise ValueError(f"it still has over {MOST_ELEMENTS:,} parameters")
        return func(*args, **kwargs)


def reason_of(error: Exception) -> str:
    text = re.sub(r"(?<![\w:/])/[\w.+-]+/\S+", "…", " ".join(str(error).split()))
    return f"{type(error).__name__}: {text[:140]}"
