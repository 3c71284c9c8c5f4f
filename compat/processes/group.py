"""Have a stack's parent process fork a group of ranks, and decide what it means when some raise, die or hang."""

import contextlib
import os
import selectors
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from compat.model.errors import HarnessError
from compat.model.files import WORKER, id_of
from compat.model.libraries import modules_imported_by
from compat.model.runtimes import RUNTIMES
from compat.model.topology import Topology, local_devices, processes
from compat.stacks.environments import Environment, process_environment
from compat.worker.failures import MACHINE_ERROR, failure
from compat.worker.faults.watcher import Watch, WatchedRank
from compat.worker.messages import (
    COMPILED_FOLDER_VARIABLE,
    Done,
    Failure,
    FailureStatus,
    Forked,
    ForkRequest,
    ImportRequest,
    Job,
    Request,
    Response,
    Returned,
    StartJob,
    Stopped,
    StopRequest,
    WatchedJob,
    receive,
    send,
)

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
    "DS_ACCELERATOR": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "PYTHONUNBUFFERED": "1",
    "PYTHONFAULTHANDLER": "1",
    "GLOO_SOCKET_IFNAME": next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), "lo"),
}
# Without these, importing DeepSpeed writes into the user's home folder, and so does compiling an extension of torch.
CACHE_VARIABLES = ("TRITON_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
# Failures this close together count as simultaneous, and then the lowest rank's decides.
TIE_SECONDS = 0.15


class Server:
    """This is the host's end of a stack's parent process, which forks that stack's ranks."""

    def __init__(
        self, environment: Environment, frameworks: tuple[str, ...], scratch: Path, compiled: Path, timeout: float
    ) -> None:
        self._environment, self._frameworks = environment, frameworks
        self._lock = threading.RLock()
        self._imported: dict[tuple[str, ...], Response] = {}
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(timeout)
        variables = {**process_environment(environment.stack), **WORKER_VARIABLES, "TMPDIR": str(scratch)}
        variables |= {name: str(scratch / name.lower()) for name in CACHE_VARIABLES}
        variables.pop("JAX_NUM_CPU_DEVICES", None)
        self._shares_nothing = bool(os.environ.get("CKPT_COMPAT_NO_FORK"))
        own_folder = compiled / id_of(str(environment.interpreter))
        variables[COMPILED_FOLDER_VARIABLE] = "" if self._shares_nothing else str(own_folder)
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

    def preload(self, more: tuple[str, ...]) -> Response:
        """Import the libraries, once. The response says whether the stack is broken."""
        with self._lock:
            if more not in self._imported:
                runtimes, held = [RUNTIMES[name] for name in self._frameworks], self._environment.packages
                required = [name for r in runtimes for package, name in r.required_imports.items() if package in held]
                optional = [*more, *modules_imported_by(more, held)]
                self._imported[more] = self._request(ImportRequest(do="import", required=required, optional=optional))
            return self._imported[more]

    def fork(self, channels: list[socket.socket], logs: list[Path]) -> list[int]:
        request = ForkRequest(do="fork", logs=list(map(str, logs)), fresh=self._shares_nothing)
        response = self._request(request, [channel.fileno() for channel in channels])
        if response["status"] != "ok":
            raise HarnessError(f"cannot start a rank: {response['error']}")
        return cast(Forked, response)["pids"]

    def stop(self, pids: list[int]) -> list[int]:
        """Kill these ranks, and return their exit statuses."""
        return cast(Stopped, self._request(StopRequest(do="stop", pids=pids)))["statuses"]

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def hang_up(self) -> None:
        """Close the channel, at which the parent kills its ranks and exits."""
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

    def _request(self, request: Request, descriptors: list[int] | None = None) -> Response:
        with self._lock:
            response: Response | None = None
            hung = False
            try:
                send(self._channel, request, descriptors)
                response = receive(self._channel)
            except OSError as error:
                hung = isinstance(error, TimeoutError)
            if response is not None:
                return response
            self.close()
            status = self._process.returncode
            # Unless it was killed from outside, a parent that dies during an import means a broken stack.
            if request["do"] == "import" and (hung or -status not in FROM_OUTSIDE) and not self._imported:
                ending = "Hang: the import did not finish" if hung else f"Death: status {status} on import"
                return failure("broken-stack", ending, hung=hung)
            label = self._environment.label
            raise HarnessError(f"the parent process of stack {label} ended with status {status} during {request['do']}")


@dataclass(frozen=True)
class Reply:
    """A whole group replies with the failure that decides, or else with what each rank returned."""

    failure: Failure | None = None
    ranks: Sequence[Returned] = ()
    unanimous: bool = False  # every rank failed with the same error

    @property
    def status(self) -> FailureStatus | Literal["ok"]:
        return self.failure["status"] if self.failure else "ok"


class Group:
    def __init__(self, server: Server, topology: Topology, scratch: Path) -> None:
        self._server, self._topology = server, topology
        self.size = processes(topology)
        self._folder = tempfile.TemporaryDirectory(prefix="g", dir=scratch, ignore_cleanup_errors=True)
        self._logs = [Path(self._folder.name, f"{rank}.log") for rank in range(self.size)]
        pairs = [socket.socketpair() for _ in self._logs]
        self._channels = [ours for ours, _ in pairs]
        try:
            self._pids = server.fork([theirs for _, theirs in pairs], self._logs)
        finally:
            for _, theirs in pairs:
                theirs.close()

    def start(self, frameworks: tuple[str, ...], timeout: float) -> Reply:
        master_port, jax_port = _free_ports(2)
        shared = {
            **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(self.size)),
            "GROUP_RANK": "0",
            "GROUP_WORLD_SIZE": "1",
            "ROLE_NAME": "default",
            "TORCHELASTIC_RUN_ID": "none",
            "TORCHELASTIC_RESTART_COUNT": "0",
            "TORCHELASTIC_MAX_RESTARTS": "0",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(master_port),
            "JAX_PORT": str(jax_port),
            "RENDEZVOUS_FILE": f"{self._folder.name}/rendezvous",
            "TMPDIR": self._folder.name,  # so that no later step finds what this one left there
        }
        devices = local_devices(self._topology)
        own = [dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)) for rank in range(self.size)]
        jobs = [StartJob(do="start", frameworks=frameworks, devices=devices, variables=shared | each) for each in own]
        return self._exchange(jobs, timeout)

    def run(self, job: Job, timeout: float) -> Reply:
        return self._exchange([job] * self.size, timeout)

    def run_watched(self, job: WatchedJob, watch: Watch, timeout: float) -> Reply:
        """Run a job under a watch, and stop the ranks. After a kill, the reply says only that they died."""
        listeners: list[int] = []
        try:
            self._send([job] * self.size, timeout)
            for channel in self._channels:
                response: Response = receive(channel, listeners) or failure("harness-error", "a rank died")
                if response["status"] != "ok":
                    return Reply(response)
            self._send([Done(status="ok")] * self.size, timeout)
            ranks = zip(self._pids, listeners, self._channels, strict=True)
            watch.follow([WatchedRank(pid, listener, channel.fileno()) for pid, listener, channel in ranks], timeout)
            return self._decide(self._collect(TIE_SECONDS), timeout)
        finally:
            self.stop()
            for listener in listeners:
                os.close(listener)

    def stop(self) -> list[int]:
        pids, self._pids = self._pids, []
        try:
            return self._server.stop(pids) if pids else []
        finally:
            for channel in self._channels:
                channel.close()
            self._folder.cleanup()

    def _exchange(self, jobs: Sequence[Job], timeout: float) -> Reply:
        self._send(jobs, timeout)
        return self._decide(self._collect(timeout), timeout)

    def _send(self, messages: Sequence[Job | Done], timeout: float) -> None:
        for channel, message in zip(self._channels, messages, strict=True):
            channel.settimeout(timeout)
            with contextlib.suppress(OSError):  # a dead rank shows by its response
                send(channel, message)

    def _collect(self, timeout: float) -> dict[int, Response]:
        responses: dict[int, Response] = {}
        deadline = time.monotonic() + timeout
        with selectors.DefaultSelector() as selector:
            for rank, channel in enumerate(self._channels):
                selector.register(channel, selectors.EVENT_READ, rank)
            while len(responses) < self.size and (events := selector.select(deadline - time.monotonic())):
                for event, _ in events:
                    selector.unregister(event.fileobj)
                    responses[event.data] = response = self._receive(event.data)
                    if response["status"] != "ok":
                        deadline = min(deadline, time.monotonic() + TIE_SECONDS)
        return responses

    def _receive(self, rank: int) -> Response:
        """Return a rank's response, or `crash` if it has died. No living rank sends that."""
        response: Response | None = None
        with contextlib.suppress(TimeoutError):
            response = receive(self._channels[rank])
        return response or failure("crash", "")

    def _decide(self, responses: dict[int, Response], timeout: float) -> Reply:
        failures = {rank: response for rank, response in sorted(responses.items()) if response["status"] != "ok"}
        if not failures and len(responses) == self.size:
            return Reply(ranks=[cast(Returned, responses[rank]) for rank in range(self.size)])
        if not failures:
            waiting = [rank for rank in range(self.size) if rank not in responses]
            hang = f"Hang: no answer after {timeout:g} s from rank {', '.join(map(str, waiting))}"
            crash = _crash(waiting[0], hang, self._outputs(), hung=True)
            self.stop()
            return Reply(crash)
        earliest = min(response["time"] for response in failures.values())
        first = {rank: response for rank, response in failures.items() if response["time"] <= earliest + TIE_SECONDS}
        # The peers of a dead rank raise about the lost connection, and a harness error voids all the rest.
        priority = {"harness-error": 0, "usage": 1, "crash": 2}
        deciding = min(first.values(), key=lambda response: priority.get(response["status"], 3))
        if deciding["status"] == "crash":
            return Reply(self._death([rank for rank in first if first[rank]["status"] == "crash"]))
        same = len(failures) == self.size and len({response["error"] for response in failures.values()}) == 1
        return Reply(deciding, unanimous=same)

    def _death(self, dead: list[int]) -> Failure:
        outputs, statuses = self._outputs(), self.stop()
        # JAX aborts when it loses a peer, so the rank that was killed need not be the first.
        if killed := [rank for rank in dead if -statuses[rank] in FROM_OUTSIDE]:
            how = f"rank {killed[0]} {describe_ending(statuses[killed[0]])}"
            return failure("harness-error", f"{how}, which comes from outside, as when the machine is out of memory")
        return _crash(dead[0], f"Death: rank {dead[0]} {describe_ending(statuses[dead[0]])}", outputs)

    def _outputs(self) -> list[str]:
        """Return the end of what each rank printed."""
        outputs = []
        for path in self._logs:
            with path.open("rb") as log:
                log.seek(max(0, log.seek(0, 2) - 4000))
                outputs.append(log.read().decode(errors="replace"))
        return outputs


def _crash(rank: int, error: str, outputs: list[str], hung: bool = False) -> Failure:
    if sign := MACHINE_ERROR.search(outputs[rank]):
        return failure("harness-error", f"rank {rank} failed: {sign[0]}", outputs[rank])
    return failure("crash", error, outputs[rank], hung=hung)


def describe_ending(status: int) -> str:
    names = {-member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(status, -status)}" if status < 0 else f"exited with status {status}"


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]
