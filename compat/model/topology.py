"""A topology is written `PxD`, for P processes with D devices each."""

import re
from typing import Annotated

from pydantic import AfterValidator

MAX_PROCESSES = 64
MAX_DEVICES = 256


def parse_topology(text: str, *, to_run: bool = True) -> str:
    """Return the topology in its one spelling, or raise ValueError. One that is only asked about has no limit."""
    match = re.fullmatch(r"([0-9]{1,9})[xX]([0-9]{1,9})", text.strip())
    if not match or 0 in (counts := (int(match[1]), int(match[2]))):
        raise ValueError(f"{text!r} is not a topology: write processes x devices each, both from 1, as in 1x8 or 2x4")
    if to_run and (counts[0] > MAX_PROCESSES or counts[0] * counts[1] > MAX_DEVICES):
        raise ValueError(f"topology {text} is over the limit of {MAX_PROCESSES} processes and {MAX_DEVICES} devices")
    return f"{counts[0]}x{counts[1]}"


Topology = Annotated[str, AfterValidator(parse_topology)]


def processes(topology: Topology) -> int:
    return int(topology.partition("x")[0])


def local_devices(topology: Topology) -> int:
    return int(topology.partition("x")[2])


def describe_topology(topology: Topology, several_devices: bool) -> str:
    """Return words such as "8 devices in 2 processes". Without `several_devices`, each process is a rank."""
    count, hosts = devices(topology), processes(topology)
    text = f"{count} {'device' if several_devices else 'rank'}{'' if count == 1 else 's'}"
    return f"{text} in {hosts} processes" if several_devices and hosts > 1 else text


def devices(topology: Topology) -> int:
    return processes(topology) * local_devices(topology)
