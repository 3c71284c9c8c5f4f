"""Set the time and the memory of `rehearse` against those of the three plain launches that it needs."""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from compat.stacks.catalog import named_stacks
from compat.stacks.environments import prepare

# Its arguments are the folder, the model, the steps between saves, and the step at which it ends.
TORCH = """
import sys, torch
from pathlib import Path
out, name, every, last = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
torch.manual_seed(0)
if name == "distilgpt2":
    from transformers import AutoModelForCausalLM
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    loss_of = lambda: model(batch := torch.randint(50_000, (4, 64)), labels=batch).loss
else:
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Dropout(0.1), torch.nn.Linear(256, 64))
    loss_of = lambda: (model(batch := torch.randn(32, 64)) - batch).square().mean()
optimizer, step = torch.optim.AdamW(model.parameters(), 1e-4), 0
if (out / "last.pt").exists():
    saved = torch.load(out / "last.pt")
    model.load_state_dict(saved.pop("model"))
    optimizer.load_state_dict(saved["optimizer"])
    torch.set_rng_state(saved["random"])
    step = saved["step"]
while step < last:
    optimizer.zero_grad()
    loss_of().backward()
    optimizer.step()
    if (step := step + 1) % every == 0 and step <= 2 * every:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "random": torch.get_rng_state()}
        torch.save(state | {"step": step}, out / "last.pt")
        if step == every and len(sys.argv) > 5:
            sys.exit()
"""
LINEN = """
import sys, flax.linen as nn, jax, optax, orbax.checkpoint as ocp
out, every, last = sys.argv[1], int(sys.argv[3]), int(sys.argv[4])
model, rule, key = nn.Sequential([nn.Dense(256), nn.relu, nn.Dense(64)]), optax.adamw(1e-4), jax.random.PRNGKey(0)
params = model.init(key, jax.numpy.ones((1, 64)))
state = {"params": params, "moments": rule.init(params)}

@jax.jit
def train_step(state, batch):
    loss, gradient = jax.value_and_grad(lambda p: ((model.apply(p, batch) - batch) ** 2).mean())(state["params"])
    updates, moments = rule.update(gradient, state["moments"], state["params"])
    return {"params": optax.apply_updates(state["params"], updates), "moments": moments}, loss

with ocp.CheckpointManager(out) as manager:
    if step := manager.latest_step() or 0:
        state = manager.restore(step, args=ocp.args.StandardRestore(state))
    while step < last:
        state, loss = train_step(state, jax.random.normal(jax.random.fold_in(key, step), (32, 64)))
        if (step := step + 1) % every == 0 and step <= 2 * every:
            manager.save(step, args=ocp.args.StandardSave(state))
            if step == every and len(sys.argv) > 5:
                break
"""
# Each has its stack, its program, its model and the steps between its saves.
CASES = {
    "torch": ("torch2.13", TORCH, "small", 5),
    "linen": ("0.11", LINEN, "small", 5),
    "distilgpt2": ("torch2.13", TORCH, "distilgpt2", 5),
    "save-after-500": ("torch2.13", TORCH, "small", 500),
    "save-after-10000": ("torch2.13", TORCH, "small", 10_000),
}
COMPARED_STEPS = 20


def measure(command, folder):
    """Return the seconds, the peak memory of the process and its descendants together, and the standard output."""
    started, peak = time.monotonic(), 0
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(command, cwd=folder, env=variables, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.05)
        output.seek(0)
        return time.monotonic() - started, peak, output.read()


def run_case(name, rounds, folder):
    stack, program, model, every = CASES[name]
    python, last = prepare(named_stacks()[stack], lambda _: None).interpreter, every + max(every, COMPARED_STEPS)
    (folder / "train.py").write_text(program)

    def command(out, *more):
        return [str(python), "train.py", str(out), model, str(every), *map(str, more)]

    (folder / "saved").mkdir()
    measure(command(folder / "saved", last, "stop"), folder)
    plain, watched = [], []
    for _ in range(rounds):
        launches = []
        for is_restart in (False, True, True):
            shutil.copytree(folder / "saved", folder / "out") if is_restart else (folder / "out").mkdir()
            launches.append(measure(command(folder / "out", last), folder))
            shutil.rmtree(folder / "out")
        plain.append((sum(each[0] for each in launches), max(each[1] for each in launches)))
        start = shlex.join(command("OUT", 10**9)).replace("OUT", "{dir}")
        *figures, printed = measure([sys.executable, "-m", "compat", "rehearse", "--json", "--start", start], folder)
        found = json.loads(printed)
        assert found["answer"] == "yes" and f"to {last:,} were compared" in found["remarks"][0], found
        watched.append(figures)
    (seconds, memory), (our_seconds, our_memory) = (
        map(statistics.median, zip(*each, strict=True)) for each in (plain, watched)
    )
    print(
        f"{name:17} plain {seconds:6.1f} s {memory / 1e6:6.0f} MB   rehearse {our_seconds:6.1f} s "
        f"{our_memory / 1e6:6.0f} MB   {our_seconds / seconds:.2f} and {our_memory / memory:.2f} times",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name in options.names or CASES:
        with tempfile.TemporaryDirectory() as folder:
            run_case(name, options.rounds, Path(folder))


if __name__ == "__main__":
    main()
