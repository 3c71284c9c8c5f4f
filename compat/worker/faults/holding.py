"""Have the kernel hold each call by which a process changes a file, until another process lets it go.

This is seccomp's user notification. It sees native threads and child processes, and nothing is patched.
strace cannot take its place, since it counts calls for each thread apart, and cannot keep to one folder.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import fcntl
import mmap
import os
import platform
import struct
from pathlib import Path

# By their numbers on x86-64: what each does, and the arguments that hold the descriptor and the path of each file.
FILE_CALLS: dict[int, tuple[str, list[tuple[int | None, int | None]]]] = {
    **dict.fromkeys((2, 85), ("opened", [(None, 0)])),
    257: ("opened", [(0, 1)]),
    **dict.fromkeys((1, 18, 20, 40, 296, 328), ("wrote to", [(0, None)])),
    **dict.fromkeys((275, 326), ("wrote to", [(2, None)])),
    9: ("mapped", [(4, None)]),
    76: ("resized", [(None, 0)]),
    77: ("resized", [(0, None)]),
    285: ("reserved space for", [(0, None)]),
    82: ("renamed", [(None, 0), (None, 1)]),
    **dict.fromkeys((264, 316), ("renamed", [(0, 1), (2, 3)])),
    83: ("made the folder", [(None, 0)]),
    258: ("made the folder", [(0, 1)]),
    **dict.fromkeys((84, 87), ("removed", [(None, 0)])),
    263: ("removed", [(0, 1)]),
    **dict.fromkeys((86, 88), ("made the link", [(None, 1)])),
    265: ("made the link", [(2, 3)]),
    266: ("made the link", [(1, 2)]),
}
# These count only if that argument has one of those flags.
ONLY_WITH = {2: (1, os.O_CREAT | os.O_TRUNC), 257: (2, os.O_CREAT | os.O_TRUNC), 9: (3, mmap.MAP_SHARED)}


def hold_file_calls() -> int:
    """From now on, and for good. Returns the descriptor from which `next_held` reads them."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise OSError(f"this is {platform.system()} on {platform.machine()}")
    fetch, if_equal, if_any, leave = 0x20, 0x15, 0x45, 0x06  # of the kernel's filter language
    hold, allow = (leave, 0, 0, 0x7FC00000), (leave, 0, 0, 0x7FFF0000)
    program = [(fetch, 0, 0, 0)]
    for number in FILE_CALLS:
        body = [hold]
        if number in ONLY_WITH:
            argument, flags = ONLY_WITH[number]
            body = [(fetch, 0, 0, 16 + 8 * argument), (if_any, 0, 1, flags), hold, allow]
        program += [(if_equal, 0, len(body), number), *body]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in (*program, allow)))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS, which lets any user do this
    # seccomp(SET_MODE_FILTER, TSYNC | SPEC_ALLOW | NEW_LISTENER | TSYNC_ESRCH, ...)
    listener: int = libc.syscall(317, 1, 29, struct.pack("HP", len(program) + 1, ctypes.addressof(code)))
    if listener < 0:
        raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")
    return listener


@dataclasses.dataclass(frozen=True)
class HeldCall:
    listener: int
    ticket: int
    verb: str
    paths: list[Path]
    empties: bool  # it opens a file and drops what is in it

    @property
    def changes_nothing(self) -> bool:
        exists = os.path.lexists(self.paths[0])
        if self.verb in ("removed", "renamed"):
            return not exists
        return exists and (self.verb.startswith("made") or (self.verb == "opened" and not self.empties))

    @property
    def takes_space(self) -> bool:
        if self.verb == "opened":
            return not self.paths[0].exists()
        return self.verb not in ("removed", "renamed", "resized", "mapped")

    def let_go(self, error: int = 0) -> bool:
        """With an error number, it fails so. False if the call is gone, as when a signal made it begin again."""
        try:
            fcntl.ioctl(self.listener, 0xC0182101, struct.pack("QqiI", self.ticket, 0, -error, 0 if error else 1))
        except FileNotFoundError:
            return False
        return True


def next_held(listener: int) -> HeldCall | None:
    notice = bytearray(80)
    try:
        fcntl.ioctl(listener, 0xC0502100, notice)
    except (FileNotFoundError, InterruptedError):
        return None
    ticket, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
    verb, files = FILE_CALLS[number]
    paths = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # no such descriptor, or no such thread any more
        if verb != "mapped" or arguments[2] & mmap.PROT_WRITE:
            paths = [path_meant(thread, arguments, *file) for file in files]
    empties = verb == "opened" and (number == 85 or bool(arguments[ONLY_WITH[number][0]] & os.O_TRUNC))
    return HeldCall(listener, ticket, verb, [path.resolve() for path in paths] if verb == "opened" else paths, empties)


def path_meant(thread: int, arguments: list[int], descriptor_at: int | None, path_at: int | None) -> Path:
    descriptor = -100 if descriptor_at is None else ctypes.c_int(arguments[descriptor_at]).value
    base = Path(f"/proc/{thread}", "cwd" if descriptor == -100 else f"fd/{descriptor}").readlink()
    if path_at is None:
        return base
    with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
        path = base / os.fsdecode(os.pread(memory.fileno(), 4096, arguments[path_at]).partition(b"\0")[0])
    return path.parent.resolve() / path.name
