"""In real tensors and pytrees, the judge sees what a person would call a difference."""

import subprocess
import sys

import pytest

from compat.model.errors import UsageError
from compat.planning.config import ScenarioEntry
from compat.subjects.subject import Trial

TORCH = """
    import torch
    from torch.nn import Parameter
    TOLERANCE = {"loose/*": (1e-2, 1e-2)}
    W = torch.arange(1.0, 9.0) / 3
    def tied(w): return {"a": w, "b": w.detach()}
    def quantized(scale, w=W): return torch.quantize_per_tensor(w, scale, 0, torch.qint8)
    def by_channel(scale):
        scales = torch.tensor([0.1, scale])
        return torch.quantize_per_channel(W.view(2, 4), scales, torch.zeros(2).long(), 0, torch.qint8)
    def huge(*values, at=(5,)): return torch.sparse_coo_tensor([[0] * len(at), at], values, (10**6, 10**6))
    EYE = torch.eye(4)
    """
# What save returns, what load returns, the verdict, and words of the detail.
TORCH_PAIRS = {
    "counter": ("{'loose': [100000]}", "{'loose': [100050.0]}", "corrupt", "expected 100000"),
    "counters": ("{'loose': [torch.tensor([900])]}", "{'loose': [torch.tensor([901.0])]}", "corrupt", "expected 900"),
    "rounded": ("{'loose': [W]}", "{'loose': [W.bfloat16()]}", "corrupt", "rounded: [0] is 0.333984375"),
    "drifted": ("{'loose': [W]}", "{'loose': [W + 1e-4]}", "pass", ""),
    "widened": ("{'loose': [W]}", "{'loose': [W.double()]}", "changed", "dtype float64"),
    "garbage": ("torch.ones(4)", "torch.tensor([1, 3, 1, 0.5])", "corrupt", "2 of 4 differ, largest error 2 absolute"),
    "member": ("{torch.tensor([1.00001])}", "{torch.tensor([1.00002])}", "corrupt", "1.0000200"),
    "same-member": ("{torch.tensor([1.00001])}", "{torch.tensor([1.00001])}", "pass", ""),
    "key": ("{torch.tensor(1.00001): 1}", "{torch.tensor(1.00002): 1}", "corrupt", "missing"),
    "same-keys": ("{W: 1, W + 1e-6: 2}", "{W + 1e-6: 2, W: 1}", "pass", ""),
    "untied": ("tied(W)", "{'a': W, 'b': W.clone()}", "changed", "b: no longer tied to a"),
    "newly-tied": ("{'a': W, 'b': W.clone()}", "tied(W)", "changed", "b: is now tied to a"),
    "still-tied": ("tied(W)", "tied(W.clone())", "pass", ""),
    "views": ("[W[:4], W[4:]]", "[W[:4].clone(), W[4:].clone()]", "pass", ""),
    "thawed": ("Parameter(W, False)", "Parameter(W)", "changed", "frozen became trainable"),
    "frozen": ("Parameter(W)", "Parameter(W, False)", "changed", "trainable became frozen"),
    "loss": ("Parameter(W).sum()", "W.sum()", "pass", ""),
    "quantized": ("[quantized(0.1), by_channel(0.2)]", "[quantized(0.1), by_channel(0.2)]", "pass", ""),
    "rescaled": ("quantized(1.0, W * 0)", "quantized(2.0, W * 0)", "corrupt", "scale"),
    "requantized": ("quantized(0.1)", "quantized(0.1, -W)", "corrupt", "int_repr"),
    "huge": ("huge(3.0)", "huge(1.0, 2.0, 0.0, at=(5, 5, 6))", "pass", ""),
    "moved": ("huge(1.0)", "huge(1.0, at=(6,))", "corrupt", "[0, 5] is 0.0, expected 1.0"),
    "layout": ("EYE.to_sparse()", "EYE.to_sparse_csr()", "changed", "(sparse_coo) became torch.Tensor (sparse_csr)"),
    "hybrid": ("EYE.to_sparse()", "EYE.to_sparse(1)", "changed", "1 dense dimensions"),
    "blocks": ("EYE.to_sparse_bsr((2, 2))", "EYE.to_sparse_bsr((4, 4))", "changed", "blocks of [4, 4]"),
    "densified": ("EYE.to_sparse()", "EYE", "changed", "became torch.Tensor"),
    "wrongly-densified": ("EYE.to_sparse()", "EYE + 1", "corrupt", "16 of 16 differ"),
}
JAX = """
    import types, flax.struct, jax, jax.numpy as jnp, optax
    from flax import nnx
    @flax.struct.dataclass
    class State:
        weight: float
        kept: object = flax.struct.field(pytree_node=False)
    class Cursor:
        def __init__(self, at): self.at = at
    @jax.tree_util.register_pytree_node_class
    class Own(Cursor):
        def tree_flatten(self): return (1.0,), self.at
        tree_unflatten = classmethod(lambda cls, at, _: cls(at))
    class Layer(nnx.Module):
        def __init__(self, epoch): self.weight, self.epoch = nnx.Param(jnp.ones(2)), epoch
    """
JAX_PAIRS = {
    "tuple": ("State(1.0, (3, 1200))", "State(1.0, (0, 0))", "corrupt", "kept/1: 0, expected 1200"),
    "mapping": ("State(1.0, {'lr': [0.1]})", "State(1.0, {'lr': [0.2]})", "corrupt", "kept/lr/0"),
    "object": ("State(1.0, Cursor(3))", "State(1.0, Cursor(0))", "corrupt", "kept/at: 0, expected 3"),
    "same-object": ("State(1.0, Cursor(3))", "State(1.0, Cursor(3))", "pass", ""),
    "namespace": ("State(1.0, types.SimpleNamespace(a=1))", "State(1.0, types.SimpleNamespace(a=2))", "corrupt", "a"),
    "dtype": ("State(1.0, jnp.float32)", "State(1.0, jnp.bfloat16)", "corrupt", "bfloat16, expected float32"),
    "unset": ("State(1.0, (3,))", "State(1.0, None)", "corrupt", "kept: missing"),
    "code": ("State(1.0, optax.adam(0.1))", "State(1.0, optax.adam(0.1))", "pass", "not compared: kept"),
    "auxiliary": ("Own(3)", "Own(0)", "corrupt", "(static): 0, expected 3"),
    "module": ("Layer(3)", "Layer(0)", "corrupt", "epoch: 0, expected 3"),
}


@pytest.mark.parametrize(
    ("stack", "preamble", "pairs"), [("torch2.13", TORCH, TORCH_PAIRS), ("0.11", JAX, JAX_PAIRS)], ids=["torch", "jax"]
)
def test_each_pair_gets_its_verdict_and_says_why(cli, write, stack, preamble, pairs):
    files = []
    for name, (saved, loaded, _, _) in pairs.items():
        files += ["--scenario", write(f"is-{name}.py", f"{preamble}save, load = lambda _: {saved}, lambda _: {loaded}")]
    done = cli("run", "--save", stack, "--load", stack, *files, "--no-explain")
    found = {result["case"].removeprefix("is-"): result for result in done.results}
    assert {name: result["verdict"] for name, result in found.items()} == {name: p[2] for name, p in pairs.items()}
    assert {name: found[name]["detail"] for name, pair in pairs.items() if pair[3] not in found[name]["detail"]} == {}


@pytest.mark.parametrize(
    ("state", "named"),
    [
        ("{'w': W, 's': {object()}}", "at s, save returned a set that holds a object"),
        ("{'w': {object(): W}}", "at w, save returned a dict whose keys include a object"),
        ("{'state': {Parameter(W): 1, Parameter(W): 2}}", "2 Parameter keys that are equal in value"),
    ],
)
def test_what_cannot_be_compared_is_refused_by_name(evaluator, write, state, named):
    [run] = ScenarioEntry(file=str(write("s.py", f"{TORCH}save = load = lambda _: {state}"))).runs()
    with pytest.raises(UsageError, match=named):
        evaluator.outcome(Trial(run, "torch2.13", "torch2.13"))


def test_the_judge_knows_bfloat16_although_nothing_else_has_imported_it():
    source = "from compat.judge.records import values_of; print(values_of({'hex': 'c03f', 'shape': []}, 'bfloat16'))"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "1.5\n"


def test_shards_under_the_keys_0_and_text_0_are_kept_apart(cli, write):
    source = """
        import torch
        from torch.distributed.tensor import Shard, distribute_tensor
        def save(directory):
            mesh = torch.distributed.init_device_mesh("cpu", (2,))
            return {key: distribute_tensor(torch.full((4,), n), mesh, [Shard(0)]) for n, key in enumerate([0, "0"])}
        load = save
        """
    on = ("--save-on", "2x1", "--load-on", "2x1")
    done = cli("run", "--save", "torch2.13", "--load", "torch2.13", *on, "--scenario", write("s.py", source))
    assert done.status == 0, done.output
