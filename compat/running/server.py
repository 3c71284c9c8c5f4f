"""The host's end of a stack's parent process, which forks that stack's ranks."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path

from compat.errors import HarnessError
from compat.locations import WORKER
from compat.stacks.environments import Environment, process_environment
from compat.worker import wire

# For each framework: the modules of each package without which its stack is broken, and those that only save time.
REQUIRED = {"jax": {"jax": "jax", "orbax-checkpoint": "orbax.checkpoint"}, "torch": {"torch": "torch"}}
OPTIONAL = {
    "jax": ["jax.experimental.multihost_utils", "flax.jax_utils"],
    "torch": ["torch._dynamo", "torch.distributed._tensor", "torch.distributed.checkpoint.format_utils"],
}
# No library ends its own process with these. The kernel does when memory runs out, and so do schedulers and people.
FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGXCPU, signal.SIGXFSZ)
WORKER_VARIABLES = {
    # A process with threads cannot fork safely, and ranks share few cores.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
    "GLOO_SOCKET_IFNAME": next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), "lo"),
}


class Server:
    def __init__(self, environment: Environment, frameworks: tuple[str, ...], scratch: Path, timeout: float) -> None:
        self._environment, self._frameworks = environment, frameworks
        self._lock = threading.RLock()
        self._imported: dict[tuple[str, ...], wire.Message] = {}
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(timeout)
        variables = {**process_environment(environment.stack), **WORKER_VARIABLES, "TMPDIR": str(scratch)}
        variables.pop("JAX_NUM_CPU_DEVICES", None)
        with theirs:
            self._process = subprocess.Popen(
                [environment.interpreter, WORKER / "__main__.py", "server", str(theirs.fileno())],
                env=variables,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C goes to the host alone, which stops the workers in order
            )

    def preload(self, more: tuple[str, ...]) -> wire.Message:
        """Import the libraries, once. The reply says whether the stack is broken."""
        with self._lock:
            if more not in self._imported:
                held = self._environment.packages
                required = [name for f in self._frameworks for key, name in REQUIRED[f].items() if key in held]
                optional = [*(name for f in self._frameworks for name in OPTIONAL[f]), *more]
                self._imported[more] = self._request({"do": "import", "required": required, "optional": optional})
            return self._imported[more]

    def fork(self, channels: list[socket.socket], logs: list[Path]) -> list[int]:
        request = {"do": "fork", "logs": list(map(str, logs)), "fresh": bool(os.environ.get("CKPT_COMPAT_NO_FORK"))}
        reply = self._request(request, [channel.fileno() for channel in channels])
        if reply["status"] != "ok":
            raise HarnessError(f"cannot start a rank: {reply['error']}")
        return list(reply["pids"])

    def stop(self, pids: list[int]) -> list[int]:
        """Kill these ranks, and return their exit statuses."""
        return list(self._request({"do": "stop", "pids": pids})["statuses"])

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def hang_up(self) -> None:
        """The parent kills its ranks and exits when its channel closes."""
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        try:
            self._process.wait(2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._channel.close()

    def _request(self, request: wire.Message, descriptors: list[int] | None = None) -> wire.Message:
        with self._lock:
            hung = False
            try:
                wire.send(self._channel, request, descriptors)
                reply = wire.receive(self._channel)
            except OSError as error:
                reply, hung = None, isinstance(error, TimeoutError)
            if reply is None:
                self.close()
                # Unless it was killed from outside, the end of an import is the stack's doing.
                if (
                    request["do"] == "import"
                    and (hung or -self._process.returncode not in FROM_OUTSIDE)
                    and not self._imported
                ):
                    ending = (
                        "Hang: the import did not finish"
                        if hung
                        else f"Death: status {self._process.returncode} on import"
                    )
                    return {"status": "broken-stack", "error": ending, "traceback": ""}
                raise HarnessError(
                    f"the parent process of stack {self._environment.label} ended with status "
                    f"{self._process.returncode} during {request['do']}"
                )
            return reply
