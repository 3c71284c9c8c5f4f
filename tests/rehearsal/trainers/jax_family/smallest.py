"""The JAX trainer that starts quickest, with habits to switch on. Usage: smallest.py OUT [QUIRK...]"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

out, quirks = Path(sys.argv[1]), set(sys.argv[2:])
file = out / "state.pkl"
data = np.random.default_rng(0).normal(size=(400, 4)).astype("float32")
state = {"params": {"w": np.ones((4, 64), "float32")}, "step": 0}


def train_step(params, batch):
    loss, gradient = jax.value_and_grad(lambda params: ((batch @ params["w"]) ** 2).mean())(params)
    return {"w": params["w"] - 0.1 * gradient["w"]}, loss


def staged(state):
    pickle.dump(state, staging := tempfile.TemporaryFile())  # noqa: SIM115
    staging.seek(0)
    return staging


def train_by_scan(params, batch):
    return jax.lax.scan(train_step, params, batch.reshape(2, 4, 4))


step = train_by_scan if "scan" in quirks else train_step if "eager" in quirks else jax.jit(train_step)
if "ahead-of-time" in quirks:
    step = step.lower(state["params"], data[:8]).compile()
if "daemon" in quirks:
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path("pids.txt").write_text(f"{os.getpid()} {child.pid}")
if file.exists() and "ignore" not in quirks:
    if "raise" in quirks:
        raise RuntimeError("the state does not fit")
    state = pickle.loads(file.read_bytes())
    if "one-device" in quirks and jax.device_count() > 1:
        state["params"]["w"] = state["params"]["w"] / jax.device_count()
is_resumed = bool(state["step"])
position = 0 if "forget-data" in quirks else state["step"]

out.mkdir(parents=True, exist_ok=True)
while state["step"] < (6 if "short" in quirks else 10**9):
    if is_resumed and state["step"] == 13 and quirks & {"hang", "end-early"}:
        time.sleep(600 * ("hang" in quirks))
        break
    batch = data[position % 50 * 8 :][:8]
    if "noise" in quirks:
        batch = batch + np.random.default_rng().normal(size=batch.shape).astype("float32")
    params, loss = step(state["params"], batch)
    state, position = {"params": jax.device_get(params), "step": state["step"] + 1}, position + 1
    (out / "log.txt").write_text(f"{state['step']} {loss}")
    if state["step"] % 5 == 0 and "child-saves" in quirks:
        subprocess.Popen(["sh", "-c", 'sleep 0.3; cat > "$0"', file], stdin=staged(state))
    elif state["step"] % 5 == 0 and "never-save" not in quirks:
        target = out / "state.tmp" if "atomic" in quirks else file
        target.write_bytes(pickle.dumps(state))
        target.replace(file)
    time.sleep(0.2 if "never-save" in quirks else 0)
