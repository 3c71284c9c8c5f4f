"""A group of ranks with one topology, and what it means when some of them raise, die or hang."""

import contextlib
import os
import selectors
import signal
import socket
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from compat.model.topology import Topology, local_devices, processes
from compat.processes.server import FROM_OUTSIDE, Server
from compat.worker import wire
from compat.worker.failures import MACHINE_FAULT, failure
from compat.worker.faults.watching import Watch, WatchedRank
from compat.worker.messages import Answer, Done, Failure, FailureStatus, Job, Returned, StartJob, WatchedJob

# Failures this close together count as simultaneous, and then the lowest rank's decides.
TIE_SECONDS = 0.15


@dataclass(frozen=True)
class Reply:
    """A whole group's answer: the failure that decides, or else what each rank returned."""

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
        """The ranks can do no other job after it. If a kill has struck, the reply says no more than that they died."""
        listeners: list[int] = []
        try:
            self._send([job] * self.size, timeout)
            for channel in self._channels:
                answer: Answer = wire.receive(channel, listeners) or failure("harness-error", "a rank died")
                if answer["status"] != "ok":
                    return Reply(answer)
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
            with contextlib.suppress(OSError):  # a dead rank shows by its answer
                wire.send(channel, message)

    def _collect(self, timeout: float) -> dict[int, Answer]:
        answers: dict[int, Answer] = {}
        deadline = time.monotonic() + timeout
        with selectors.DefaultSelector() as selector:
            for rank, channel in enumerate(self._channels):
                selector.register(channel, selectors.EVENT_READ, rank)
            while len(answers) < self.size and (events := selector.select(deadline - time.monotonic())):
                for event, _ in events:
                    selector.unregister(event.fileobj)
                    answers[event.data] = answer = self._receive(event.data)
                    if answer["status"] != "ok":
                        deadline = min(deadline, time.monotonic() + TIE_SECONDS)
        return answers

    def _receive(self, rank: int) -> Answer:
        """A rank that died cannot say so, and no living one answers `crash`."""
        answer: Answer | None = None
        with contextlib.suppress(TimeoutError):
            answer = wire.receive(self._channels[rank])
        return answer or failure("crash", "")

    def _decide(self, answers: dict[int, Answer], timeout: float) -> Reply:
        failures = {rank: answer for rank, answer in sorted(answers.items()) if answer["status"] != "ok"}
        if not failures and len(answers) == self.size:
            return Reply(ranks=[cast(Returned, answers[rank]) for rank in range(self.size)])
        if not failures:
            waiting = [rank for rank in range(self.size) if rank not in answers]
            hang = f"Hang: no answer after {timeout:g} s from rank {', '.join(map(str, waiting))}"
            crash = _crash(waiting[0], hang, self._outputs(), hung=True)
            self.stop()
            return Reply(crash)
        earliest = min(answer["time"] for answer in failures.values())
        first = {rank: answer for rank, answer in failures.items() if answer["time"] <= earliest + TIE_SECONDS}
        # The peers of a dead rank raise about the lost connection, and a fault of ours voids all the rest.
        priority = {"harness-error": 0, "usage": 1, "crash": 2}
        deciding = min(first.values(), key=lambda answer: priority.get(answer["status"], 3))
        if deciding["status"] == "crash":
            return Reply(self._death([rank for rank in first if first[rank]["status"] == "crash"]))
        same = len(failures) == self.size and len({answer["error"] for answer in failures.values()}) == 1
        return Reply(deciding, unanimous=same)

    def _death(self, dead: list[int]) -> Failure:
        outputs, statuses = self._outputs(), self.stop()
        # JAX aborts when it loses a peer, so the rank that was killed need not be the first.
        if killed := [rank for rank in dead if -statuses[rank] in FROM_OUTSIDE]:
            how = f"rank {killed[0]} {describe_ending(statuses[killed[0]])}"
            return failure("harness-error", f"{how}, which comes from outside, as when the machine is out of memory")
        return _crash(dead[0], f"Death: rank {dead[0]} {describe_ending(statuses[dead[0]])}", outputs)

    def _outputs(self) -> list[str]:
        """The end of what each rank printed."""
        outputs = []
        for path in self._logs:
            with path.open("rb") as log:
                log.seek(max(0, log.seek(0, 2) - 4000))
                outputs.append(log.read().decode(errors="replace"))
        return outputs


def _crash(rank: int, error: str, outputs: list[str], hung: bool = False) -> Failure:
    if fault := MACHINE_FAULT.search(outputs[rank]):
        return failure("harness-error", f"rank {rank} failed: {fault[0]}", outputs[rank])
    return failure("crash", error, outputs[rank], hung=hung)


def describe_ending(status: int) -> str:
    names = {-member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(status, -status)}" if status < 0 else f"exited with status {status}"


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]
