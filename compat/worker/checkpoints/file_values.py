"""Follow the values of mapped files through torch's operations, without reading them, to the weights they reach."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

aten = torch.ops.aten
# A loader copies, casts and merges with these. Of their results, only the shapes are worked out.
COPIES = (aten.cat, aten.stack, aten.clone, aten._to_copy)


def storage_of(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)


class FileValues(TorchDispatchMode):  # type: ignore[misc,unused-ignore]
    """A tensor on the CPU counts as read from a file, unless it is among `weights` or was made from nothing here."""

    def __init__(self, weights: Iterable[Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call,unused-ignore]
        # For each known storage: a reference, so that its number is not reused, and the parts that files filled.
        self._known: dict[int, tuple[Any, set[Any]]] = {storage_of(each): (each, set()) for each in weights}

    def fill(self, tensor: Any) -> bool:
        """Return whether all the values of a tensor come from the files."""
        if storage_of(tensor) not in self._known:
            return not tensor.is_meta or not tensor.numel()
        return bool(sum(math.prod(shape) for _, shape in self._known[storage_of(tensor)][1]) >= tensor.numel())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operation = kwargs or {}, func.overloadpacket
        if operation is aten.copy_ and self.fill(args[1]):
            self._note(args[0], is_filled=True)
            return args[0]
        is_from_files = any(self.fill(each) and each.numel() for each in _tensors((args, kwargs)))
        is_spared = is_from_files and operation in COPIES
        result = _without_values(func, args, kwargs) if is_spared else func(*args, **kwargs)
        if not func.is_view and not func._schema.is_mutable:
            for each in _tensors(result):
                self._note(each, is_from_files)
        return result

    def _note(self, tensor: Any, is_filled: bool) -> None:
        _, parts = self._known.setdefault(storage_of(tensor), (tensor.untyped_storage(), set()))
        if is_filled:
            parts.add((tensor.storage_offset(), tuple(tensor.shape)))


def _tensors(tree: Any) -> list[Any]:
    return [leaf for leaf in tree_flatten(tree)[0] if isinstance(leaf, torch.Tensor)]


def _without_values(func: Any, args: Any, kwargs: Any) -> Any:
    """Return a result of the right shape, dtype and device that takes no memory."""
    device = kwargs.get("device") or _tensors(args)[0].device
    shapes = tree_map_only(torch.Tensor, lambda tensor: torch.empty_like(tensor, device="meta"), args)
    result = func(*shapes, **({**kwargs, "device": torch.device("meta")} if "device" in kwargs else kwargs))
    return torch.zeros((), dtype=result.dtype, device=device).expand(result.shape)
