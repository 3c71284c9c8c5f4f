"""Find the training steps of a torch program: its optimisers' updates, and the forward passes that led to each."""

from __future__ import annotations

import dataclasses
import functools
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from . import torch_state
from .recorder import RECORDER, WITH_ROWS, digest, guarded
from .surroundings import global_generators, note_surroundings
from .torch_state import EarlyBuffers, WholeState, local_part, parameters_of

MOST_CALLS = 4096  # for one update
MOST_ITEMS, DEEPEST = 512, 4
LARGEST_EARLY_BUFFER = 1 << 24  # in elements


@dataclasses.dataclass
class Forward:
    """This is a call of a module, or of a compiled function, that no other such call is around."""

    inputs: dict[str, str]
    rows: dict[str, list[str]]
    batch_size: int | None
    backwards: int  # so many came before it
    is_training: bool
    generators_before: dict[str, str]
    generators_after: dict[str, str] | None = None
    is_used: bool = False  # a gradient has passed through its result, so it was no evaluation

    def use(self, gradient: Any) -> None:
        self.is_used = True


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.is_inside = False
        self.forwards: deque[Forward] = deque(maxlen=MOST_CALLS)
        self.losses: deque[float] = deque(maxlen=MOST_CALLS)


class TorchWatcher:
    """A step lasts until an optimiser that has already updated in it does so again, with new gradients."""

    def __init__(self) -> None:
        self.thread = _ThisThread()
        self.schedulers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.early_buffers: EarlyBuffers = {}  # as they were before the forward passes of the coming update
        self._step_buffers: EarlyBuffers = {}
        self._called: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self._updated: dict[int, int] = {}  # the number of backward passes before each optimiser's update in this step
        self._updating: list[Any] = []
        self._all_models: weakref.WeakSet[Any] | None = None
        self._backwards = self._inputs = 0
        self._state = WholeState()

    def call(self, module: Any, run: Callable[[], Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Run an outermost call. Inside it our patch is off, so that it costs nothing and no compiler sees it."""
        if self.thread.is_inside or _is_no_forward_pass():
            return run()
        forward = self._before_forward(module, arguments, options)
        patched = torch.nn.Module._call_impl
        self.thread.is_inside, torch.nn.Module._call_impl = True, CALL_MODULE  # type: ignore[method-assign,unused-ignore]
        try:
            result = run()
        finally:
            self.thread.is_inside = False
            if patched is call_module:  # unless another thread had it off already
                torch.nn.Module._call_impl = patched  # type: ignore[method-assign,unused-ignore]
        if forward:
            self._after_forward(forward, result)
        return result

    @guarded
    def _before_forward(self, module: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Forward | None:
        if module is not None and isinstance(module, Hashable):
            self._called[module] = None
        if module is None and self._all_models is None:  # a compiled function hides which modules it calls
            self._all_models = weakref.WeakSet(each for each in torch_state.all_models() if isinstance(each, Hashable))
        for model in [module] if module is not None else self._all_models or ():
            if model.training:
                self._keep_buffers(model)
        if not torch.is_grad_enabled():
            return None
        leaves = dict(_leaves((*arguments, options), "", DEEPEST))
        tensors = {path: local_part(leaf) for path, leaf in leaves.items() if _is_data(leaf)}
        inputs = {path: digest(leaf) for path, leaf in leaves.items() if not isinstance(leaf, torch.Tensor)}
        inputs |= {path: digest(tensor) for path, tensor in tensors.items()}
        batches = {path: tensor for path, tensor in tensors.items() if tensor.ndim}
        rows = {path: list(map(digest, each.cpu())) for path, each in batches.items()} if WITH_ROWS else {}
        size = next(map(len, batches.values()), None)
        is_training = module is None or module.training
        self.thread.forwards.append(Forward(inputs, rows, size, self._backwards, is_training, global_generators()))
        return self.thread.forwards[-1]

    def _keep_buffers(self, model: Any) -> None:
        for _, key, buffer in torch_state.persistent_buffers(model):
            if key not in self.early_buffers and not torch.nn.parameter.is_lazy(buffer):
                is_small = buffer.numel() <= LARGEST_EARLY_BUFFER
                self.early_buffers[key] = buffer.detach().clone() if is_small else buffer

    @guarded
    def _after_forward(self, forward: Forward, result: Any) -> None:
        forward.generators_after = global_generators()
        tensors = [leaf for _, leaf in _leaves(result, "", DEEPEST) if isinstance(leaf, torch.Tensor)]
        for tensor in tensors:
            if tensor.grad_fn:
                tensor.register_hook(forward.use)
        forward.is_used = self._backwards > forward.backwards or (not tensors and forward.is_training)

    @guarded
    def before_backward(self, loss: Any) -> None:
        self._backwards += 1
        loss = loss[0] if isinstance(loss, (list, tuple)) and len(loss) == 1 else loss
        if isinstance(loss, torch.Tensor) and loss.numel() == 1 and loss.is_floating_point() and not loss.is_meta:
            self.thread.losses.append(local_part(loss).item())

    @guarded
    def before_update(self, optimizer: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        has_closure = any(map(callable, (*arguments[1:], *options.values())))
        self._backwards += any(each.is_used and each.backwards == self._backwards for each in self.thread.forwards)
        # DCP takes a step without gradients, only to make the state that it then loads into.
        if self._updating or not (self._backwards or has_closure):
            if any(self._updating) and RECORDER.orders.get("before"):  # a wrapper may keep its state in this one
                self._state.record_before(optimizer, self._step_buffers, [])
            self._updating.append(None)
            return
        self._updating.append(optimizer)
        is_again = id(optimizer) in self._updated and (has_closure or self._updated[id(optimizer)] < self._backwards)
        if is_first := is_again or not RECORDER.step:
            RECORDER.begin_step(lambda: _describe(optimizer))
            self._updated, self._inputs, self._state, self._step_buffers = {}, 0, WholeState(), {}
            torch_state.note_sample(optimizer)
        self._step_buffers = self.early_buffers | self._step_buffers
        self._updated[id(optimizer)] = self._backwards
        number = list(self._updated).index(id(optimizer)) + 1
        label = f" of optimiser {number}" if number > 1 else ""
        schedulers = [each for each in self.schedulers if _groups_of(each) is optimizer.param_groups]
        if RECORDER.orders.get("stop"):
            torch_state.note_forecast(optimizer, label, schedulers)
            RECORDER.stop_if_ordered()
        if RECORDER.orders.get("before"):
            self._state.record_before(optimizer, self._step_buffers, list(self._called))
        if RECORDER.orders.get("settings"):
            torch_state.note_settings(optimizer, label, schedulers)
        if is_first and RECORDER.orders.get("surroundings"):
            note_surroundings(next((each.batch_size for each in self.thread.forwards if each.is_used), None))

    @guarded
    def after_update(self, optimizer: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        if not self._updating.pop():
            return
        # A compiled function that holds the update too is still running.
        used = [each for each in self.thread.forwards if each.is_used or not each.generators_after]
        for forward in used:
            self._note_inputs(forward)
        _note_draws(used)
        if used and len(self._updated) == 1:
            RECORDER.note("mode", "training mode", str(used[0].is_training))
        if self.thread.losses:
            RECORDER.note_loss(sum(self.thread.losses))
        if RECORDER.orders.get("after"):
            self._state.record_after(optimizer)
        self.forget_forward_passes()
        RECORDER.end_update()

    def forget_forward_passes(self) -> None:
        self.thread.forwards.clear()
        self.thread.losses.clear()
        self.early_buffers = {}
        self._called.clear()

    def _note_inputs(self, forward: Forward) -> None:
        for path, text in forward.inputs.items():
            RECORDER.note("data", f"input {self._inputs}{path}", text)
        for path, rows in forward.rows.items():
            RECORDER.note_rows(f"input {self._inputs}{path}", rows)
        self._inputs += bool(forward.inputs)


def _note_draws(forwards: list[Forward]) -> None:
    """Note each generator that moves between the first and the last call before one backward pass."""
    firsts = {each.backwards: each for each in reversed(forwards)}
    for forward in reversed(forwards):
        before, after = firsts[forward.backwards].generators_before, forward.generators_after or global_generators()
        for name in before:
            if before[name] != after[name]:
                RECORDER.note("random", name, before[name])


def _leaves(node: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the tensors, the NumPy arrays and the lists of texts in a call's arguments or result."""
    is_texts = isinstance(node, (list, tuple)) and bool(node) and all(isinstance(each, str) for each in node)
    if isinstance(node, torch.Tensor) or type(node).__name__ == "ndarray" or is_texts:
        yield path, node
    elif depth and not isinstance(node, (torch.nn.Module, torch.optim.Optimizer, type)) and not callable(node):
        children = node if isinstance(node, Mapping) else getattr(node, "__dict__", {})
        children = dict(enumerate(node)) if isinstance(node, (list, tuple)) else children
        for key, child in list(children.items())[:MOST_ITEMS]:
            yield from _leaves(child, f"{path}.{key}", depth - 1)


def _is_data(leaf: Any) -> bool:
    """Return whether it is a tensor with values, and neither a weight nor computed from one."""
    if not isinstance(leaf, torch.Tensor) or isinstance(leaf, torch.nn.Parameter) or leaf.grad_fn:
        return False
    local = local_part(leaf)
    is_plain = type(local).__torch_dispatch__ == torch.Tensor.__torch_dispatch__ and local.layout == torch.strided
    return is_plain and not (local.is_meta or local.is_nested or local.is_quantized)


def _is_no_forward_pass() -> bool:
    """Return whether a backward pass runs the module again, or a tracer or a transform of `torch.func` runs it."""
    is_transformed = torch._C._functorch.peek_interpreter_stack() is not None
    return bool(torch._C._current_graph_task_id() != -1 or torch.jit.is_tracing() or is_transformed)


def _groups_of(scheduler: Any) -> Any:
    return getattr(getattr(scheduler, "optimizer", None), "param_groups", None)


def rank_of_process() -> int:
    is_in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    return int(torch.distributed.get_rank() if is_in_group else os.environ.get("RANK", 0))


def _describe(optimizer: Any) -> tuple[int, int, str, int]:
    trained = (local_part(each) for each in parameters_of(optimizer) if each.requires_grad)
    return rank_of_process(), 1, "torch", sum(each.numel() * each.element_size() for each in trained)


WATCHER = TorchWatcher()
CALL_MODULE, BACKWARD, COMPILE = torch.nn.Module._call_impl, torch.autograd.backward, torch.compile
_hooks: list[Any] = []


def call_module(module: Any, /, *arguments: Any, **options: Any) -> Any:
    if next(module.parameters(), None) is None:  # a loss, a metric, or a transform of the data
        return CALL_MODULE(module, *arguments, **options)
    return WATCHER.call(module, lambda: CALL_MODULE(module, *arguments, **options), arguments, options)


@functools.wraps(BACKWARD)
def backward(tensors: Any, *arguments: Any, **options: Any) -> Any:
    if torch._C._current_graph_task_id() == -1:  # activation checkpointing starts one backward pass within another
        WATCHER.before_backward(tensors)
    return BACKWARD(tensors, *arguments, **options)


@functools.wraps(COMPILE)
def compile_watched(model: Any = None, **settings: Any) -> Any:
    """Compile as usual. A compiled function is watched from outside, as a compiled module is."""
    if model is None:
        return functools.partial(compile_watched, **settings)
    module = model.__self__ if getattr(model, "__func__", None) is call_module else None  # from `Module.compile`
    compiled = COMPILE(model if module is None else CALL_MODULE.__get__(module), **settings)
    _set_hooks(torch.compiler.disable)
    if isinstance(compiled, (torch.nn.Module, type)):
        return compiled

    @functools.wraps(compiled)
    def run_compiled(*arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling():
            return compiled(*arguments, **options)
        return WATCHER.call(module, lambda: compiled(*arguments, **options), arguments, options)

    return run_compiled


def _set_hooks(protect: Callable[[Any], Any]) -> None:
    """Hook into the updates and the backward passes. `protect` keeps the compiler out of our code."""
    while _hooks:
        _hooks.pop().remove()
    _hooks.append(register_optimizer_step_pre_hook(protect(WATCHER.before_update)))
    _hooks.append(register_optimizer_step_post_hook(protect(WATCHER.after_update)))
    torch.autograd.backward = protect(backward)


def _call_first(owner: Any, name: str, first: Callable[[Any], None]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def patched(self: Any, *arguments: Any, **options: Any) -> Any:
        first(self)
        return method(self, *arguments, **options)

    setattr(owner, name, patched)


def watch_torch(module: Any) -> None:
    torch.nn.Module._call_impl = call_module  # type: ignore[assignment,method-assign,unused-ignore]
    torch.compile = compile_watched
    _set_hooks(lambda function: function)
    # The buffers of a forward pass that came before the save or the load are not those of the checkpoint.
    for name in ("_save_to_state_dict", "_load_from_state_dict"):
        _call_first(torch.nn.Module, name, lambda _: WATCHER.early_buffers.clear())
    _call_first(torch.optim.lr_scheduler.LRScheduler, "step", WATCHER.schedulers.add)
    _call_first(torch.optim.lr_scheduler.ReduceLROnPlateau, "__init__", WATCHER.schedulers.add)
