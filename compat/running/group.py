"""A group of ranks with one topology, and what it means when some of them raise, die or hang."""

import contextlib
import selectors
import signal
import socket
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from compat.running.server import FROM_OUTSIDE, Server
from compat.topology import Topology, local_devices, processes
from compat.worker import wire
from compat.worker.failures import MACHINE_FAULT
from compat.worker.wire import Message

# Failures this close together count as simultaneous, and then the lowest rank's decides.
TIE_SECONDS = 0.15


@dataclass(frozen=True)
class Reply:
    """A whole group's answer. The status is `ok`, `error` (the library raised), `usage`, or a verdict."""

    status: str
    error: str = ""
    traceback: str = ""
    ranks: list[Message] = field(default_factory=list)
    origin: str = ""  # where the error was raised
    unanimous: bool = False  # every rank failed with the same error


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
        job = {"do": "start", "frameworks": frameworks, "devices": local_devices(self._topology)}
        own = [dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)) for rank in range(self.size)]
        return self._exchange([{**job, "variables": shared | variables} for variables in own], timeout)

    def run(self, job: Message, timeout: float) -> Reply:
        return self._exchange([job] * self.size, timeout)

    def stop(self) -> list[int]:
        pids, self._pids = self._pids, []
        try:
            return self._server.stop(pids) if pids else []
        finally:
            for channel in self._channels:
                channel.close()
            self._folder.cleanup()

    def _exchange(self, jobs: list[Message], timeout: float) -> Reply:
        answers: dict[int, Message] = {}
        deadline = time.monotonic() + timeout
        with selectors.DefaultSelector() as selector:
            for rank, (channel, job) in enumerate(zip(self._channels, jobs, strict=True)):
                channel.settimeout(timeout)
                with contextlib.suppress(OSError):  # a dead rank shows below
                    wire.send(channel, job)
                selector.register(channel, selectors.EVENT_READ, rank)
            while len(answers) < self.size and (events := selector.select(deadline - time.monotonic())):
                for event, _ in events:
                    selector.unregister(event.fileobj)
                    answers[event.data] = answer = self._receive(event.data)
                    if answer["status"] != "ok":
                        deadline = min(deadline, time.monotonic() + TIE_SECONDS)
        return self._decide(answers, timeout)

    def _receive(self, rank: int) -> Message:
        answer = None
        with contextlib.suppress(TimeoutError):
            answer = wire.receive(self._channels[rank])
        return {"time": time.monotonic(), **(answer or {"status": "died"})}

    def _decide(self, answers: dict[int, Message], timeout: float) -> Reply:
        failures = {rank: answer for rank, answer in sorted(answers.items()) if answer["status"] != "ok"}
        if not failures and len(answers) == self.size:
            return Reply("ok", ranks=[answers[rank] for rank in range(self.size)])
        if not failures:
            waiting = [rank for rank in range(self.size) if rank not in answers]
            hang = f"Hang: no answer after {timeout:g} s from rank {', '.join(map(str, waiting))}"
            reply = self._crash(waiting[0], hang, self._outputs())
            self.stop()
            return reply
        earliest = min(answer["time"] for answer in failures.values())
        first = {rank: answer for rank, answer in failures.items() if answer["time"] <= earliest + TIE_SECONDS}
        # The peers of a dead rank raise about the lost connection, and a fault of ours voids all the rest.
        priority = {"harness-error": 0, "usage": 1, "died": 2}
        answer = min(first.values(), key=lambda answer: priority.get(answer["status"], 3))
        if answer["status"] == "died":
            return self._death([rank for rank in first if first[rank]["status"] == "died"])
        same = len(failures) == self.size and len({answer.get("error") for answer in failures.values()}) == 1
        details = {name: answer.get(name, "") for name in ("error", "traceback", "origin")}
        return Reply(answer["status"], **details, unanimous=same)

    def _death(self, dead: list[int]) -> Reply:
        outputs, statuses = self._outputs(), self.stop()
        # JAX aborts when it loses a peer, so the rank that was killed need not be the first.
        if killed := [rank for rank in dead if -statuses[rank] in FROM_OUTSIDE]:
            ending = f"rank {killed[0]} {describe_ending(statuses[killed[0]])}"
            return Reply("harness-error", f"{ending}, which comes from outside, as when the machine is out of memory")
        return self._crash(dead[0], f"Death: rank {dead[0]} {describe_ending(statuses[dead[0]])}", outputs)

    def _crash(self, rank: int, error: str, outputs: list[str]) -> Reply:
        if fault := MACHINE_FAULT.search(outputs[rank]):
            return Reply("harness-error", f"rank {rank} failed: {fault[0]}", outputs[rank])
        return Reply("crash", error, outputs[rank])

    def _outputs(self) -> list[str]:
        """The end of what each rank printed."""
        outputs = []
        for path in self._logs:
            with path.open("rb") as log:
                log.seek(max(0, log.seek(0, 2) - 4000))
                outputs.append(log.read().decode(errors="replace"))
        return outputs


def describe_ending(status: int) -> str:
    names = {-member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(status, -status)}" if status < 0 else f"exited with status {status}"


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]
