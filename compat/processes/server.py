"""The host's end of a stack's parent process, which forks that stack's ranks."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from pathlib import Path
from typing import cast

from compat.model.errors import HarnessError
from compat.model.ids import id_of
from compat.model.locations import WORKER
from compat.model.runtimes import RUNTIMES
from compat.stacks.environments import Environment, process_environment
from compat.worker import wire
from compat.worker.compiled import FOLDER_VARIABLE
from compat.worker.failures import failure
from compat.worker.messages import Answer, Forked, ForkRequest, ImportRequest, Request, Stopped, StopRequest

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
        self._imported: dict[tuple[str, ...], Answer] = {}
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(timeout)
        variables = {**process_environment(environment.stack), **WORKER_VARIABLES, "TMPDIR": str(scratch)}
        variables.pop("JAX_NUM_CPU_DEVICES", None)
        self._shares_nothing = bool(os.environ.get("CKPT_COMPAT_NO_FORK"))
        own_folder = scratch / "compiled" / id_of(str(environment.interpreter))
        variables[FOLDER_VARIABLE] = "" if self._shares_nothing else str(own_folder)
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

    def preload(self, more: tuple[str, ...]) -> Answer:
        """Import the libraries, once. The answer says whether the stack is broken."""
        with self._lock:
            if more not in self._imported:
                runtimes, held = [RUNTIMES[name] for name in self._frameworks], self._environment.packages
                required = [name for r in runtimes for package, name in r.required_imports.items() if package in held]
                optional = [*(name for runtime in runtimes for name in runtime.early_imports), *more]
                self._imported[more] = self._request(ImportRequest(do="import", required=required, optional=optional))
            return self._imported[more]

    def fork(self, channels: list[socket.socket], logs: list[Path]) -> list[int]:
        request = ForkRequest(do="fork", logs=list(map(str, logs)), fresh=self._shares_nothing)
        answer = self._request(request, [channel.fileno() for channel in channels])
        if answer["status"] != "ok":
            raise HarnessError(f"cannot start a rank: {answer['error']}")
        return cast(Forked, answer)["pids"]

    def stop(self, pids: list[int]) -> list[int]:
        """Kill these ranks, and return their exit statuses."""
        return cast(Stopped, self._request(StopRequest(do="stop", pids=pids)))["statuses"]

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

    def _request(self, request: Request, descriptors: list[int] | None = None) -> Answer:
        with self._lock:
            answer: Answer | None = None
            hung = False
            try:
                wire.send(self._channel, request, descriptors)
                answer = wire.receive(self._channel)
            except OSError as error:
                hung = isinstance(error, TimeoutError)
            if answer is not None:
                return answer
            self.close()
            status = self._process.returncode
            # Unless it was killed from outside, the end of an import is the stack's doing.
            if request["do"] == "import" and (hung or -status not in FROM_OUTSIDE) and not self._imported:
                ending = "Hang: the import did not finish" if hung else f"Death: status {status} on import"
                return failure("broken-stack", ending, hung=hung)
            label = self._environment.label
            raise HarnessError(f"the parent process of stack {label} ended with status {status} during {request['do']}")
