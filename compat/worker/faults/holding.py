"""Have the kernel hold each call by which a process changes a file, until another process lets it go.

This is seccomp's user notification. It sees native threads and child processes, and nothing is patched.
strace cannot take its place, since it counts calls for each thread apart, and cannot keep to one folder.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import errno
import fcntl
import os
import platform
import re
import struct
from pathlib import Path

from .file_calls import CLONING, CREATING, FILE_CALLS, IN_A_BATCH, MACHINES, OUT_OF_SIGHT

LISTENING = 29  # SECCOMP_FILTER_FLAG_TSYNC, SPEC_ALLOW, NEW_LISTENER and TSYNC_ESRCH
WAIT_KILLABLE_RECV = 32  # From Linux 5.19. Once the watcher has a call, only a fatal signal ends its wait
X32_CALL = 1 << 30
AT_FDCWD, RESOLVE_IN_ROOT, SA_RESTART = -100, 0x10, 1 << 28
AIO_WRITES = (1, 8)  # IOCB_CMD_PWRITE and IOCB_CMD_PWRITEV


def hold_file_calls() -> int:
    """Hold this process's calls from now on, and return the descriptor from which `next_held` reads them."""
    if platform.system() != "Linux" or platform.machine() not in MACHINES:
        raise OSError(f"this is {platform.system()} on {platform.machine()}")
    program = filter_program()
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS, which lets any user do this
    seccomp, header = MACHINES[platform.machine()][2], struct.pack("HP", len(program), ctypes.addressof(code))
    for flags in (LISTENING | WAIT_KILLABLE_RECV, LISTENING):
        listener: int = libc.syscall(seccomp, 1, flags, header)
        if listener >= 0:
            return listener
    raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")


def filter_program() -> list[tuple[int, int, int, int]]:
    """Return the filter. It holds every call of a 32-bit program, whose numbers mean other things."""
    fetch, if_equal, if_any, leave = 0x20, 0x15, 0x45, 0x06  # of the kernel's filter language
    hold, allow = (leave, 0, 0, 0x7FC00000), (leave, 0, 0, 0x7FFF0000)
    column, architecture, _ = MACHINES[platform.machine()]
    program = [(fetch, 0, 0, 4), (if_equal, 1, 0, architecture), hold, (fetch, 0, 0, 0), (if_any, 0, 1, X32_CALL), hold]
    for call in FILE_CALLS.values():
        body = [hold]
        if call.only_with:
            argument, bits = call.only_with
            body = [(fetch, 0, 0, 16 + 8 * argument), (if_any, 0, 1, bits), hold, allow]
        if (number := call.numbers[column]) is not None:
            program += [(if_equal, 0, len(body), number), *body]
    return [*program, allow]


def check_in() -> None:
    """Make a call that is held and does nothing. Its ticket shows the watcher whether it has missed another."""
    with contextlib.suppress(OSError):
        os.write(-1, b"")


@dataclasses.dataclass(frozen=True)
class HeldCall:
    listener: int
    ticket: int  # the kernel counts these up by one
    thread: int
    verb: str = ""
    paths: tuple[Path, ...] = ()
    empties: bool = False  # it opens a file and drops what is in it
    writes: bool = False
    blind_spot: str = ""
    handler: int = 0  # the address of the signal's action that it sets

    @property
    def changes_nothing(self) -> bool:
        exists = any(map(os.path.lexists, self.paths[:1]))
        if self.verb in ("removed", "renamed"):
            return not exists
        is_making = self.verb.startswith("made the") or (self.verb == "opened" and not self.empties)
        return exists and is_making

    @property
    def takes_space(self) -> bool:
        return not self.paths[0].exists() if self.verb == "opened" else self.writes

    def let_go(self, error: int = 0) -> bool:
        """Let it run, or fail with that error number. Return False if a signal has ended its wait already."""
        try:
            fcntl.ioctl(self.listener, 0xC0182101, struct.pack("QqiI", self.ticket, 0, -error, 0 if error else 1))
        except FileNotFoundError:
            return False
        return True

    def make_restartable(self) -> None:
        """Add SA_RESTART to the handler that it sets, so that a held call begins again after that signal."""
        with contextlib.suppress(OSError), Path(f"/proc/{self.thread}/mem").open("r+b", buffering=0) as memory:
            [flags] = struct.unpack("Q", os.pread(memory.fileno(), 8, self.handler + 8))
            os.pwrite(memory.fileno(), struct.pack("Q", flags | SA_RESTART), self.handler + 8)


def next_held(listener: int) -> HeldCall | None:
    """Return the next call, or None if a signal has ended its wait already."""
    notice = bytearray(80)
    try:
        fcntl.ioctl(listener, 0xC0502100, notice)
    except (FileNotFoundError, InterruptedError):
        return None
    ticket, thread, _, number, architecture, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
    held, (column, own_architecture, _) = HeldCall(listener, ticket, thread), MACHINES[platform.machine()]
    name = next((name for name, call in FILE_CALLS.items() if call.numbers[column] == number), None)
    if architecture != own_architecture or not name:
        return dataclasses.replace(held, verb="made a 32-bit call", blind_spot=OUT_OF_SIGHT)
    try:
        return with_its_files(held, name, arguments)
    except (OSError, OverflowError, struct.error) as error:
        if getattr(error, "errno", None) in (errno.EACCES, errno.EPERM):
            return dataclasses.replace(held, verb=f"called {name}", blind_spot=OUT_OF_SIGHT)
        return held  # it names a descriptor or memory that is not there and will fail, or its thread is gone


def with_its_files(held: HeldCall, name: str, arguments: list[int]) -> HeldCall:
    """Return the call with what it does to which files, or as it is if it can change none."""
    call, thread, flags, resolving = FILE_CALLS[name], held.thread, CREATING, 0
    if name == "rt_sigaction":
        return dataclasses.replace(held, handler=arguments[1])
    if name == "openat2":
        flags, _, resolving = struct.unpack("3Q", memory_at(thread, arguments[2], 24))
    elif call.verb == "opened" and call.only_with:
        flags = arguments[call.only_with[0]]
    # A mapping that may only be read can be opened for writing later, if its descriptor allows that.
    if not flags & CREATING or (name == "mmap" and not is_open_for_writing(thread, arguments[4])):
        return held
    paths = [path_meant(thread, arguments, *file, bool(resolving & RESOLVE_IN_ROOT)) for file in call.files]
    if call.verb in ("opened", "resized"):
        paths = [Path(os.path.realpath(path)) for path in paths]
    verb, writes, blind_spot = call.verb, call.takes_space, call.blind_spot
    if name == "ioctl" and arguments[1] & 0xFFFFFFFF in CLONING:
        verb, writes = "cloned into", True
    if name == "io_submit":
        paths = files_submitted(thread, arguments[1], arguments[2])
        blind_spot = IN_A_BATCH if len(paths) > 1 else ""
    empties = verb == "opened" and bool(flags & os.O_TRUNC)
    return HeldCall(held.listener, held.ticket, thread, verb, tuple(paths), empties, writes, blind_spot)


def files_submitted(thread: int, count: int, address: int) -> list[Path]:
    pointers = struct.iter_unpack("Q", memory_at(thread, address, 8 * min(count, 1 << 20)))
    requests = (struct.unpack("16xH2xi", memory_at(thread, pointer, 24)) for [pointer] in pointers)
    return [file_behind(thread, descriptor) for command, descriptor in requests if command in AIO_WRITES]


def path_meant(thread: int, arguments: list[int], descriptor_at: int | None, path_at: int | None, rooted: bool) -> Path:
    """With `rooted`, an absolute path too begins at the descriptor."""
    descriptor = AT_FDCWD if descriptor_at is None else ctypes.c_int(arguments[descriptor_at]).value
    address = 0 if path_at is None else arguments[path_at]
    text = os.fsdecode(memory_at(thread, address, 4096).partition(b"\0")[0]) if address else ""
    if not text:
        return file_behind(thread, descriptor)
    if rooted or not text.startswith("/"):
        path = file_behind(thread, descriptor) / text.lstrip("/")
    else:
        path = Path(re.sub(r"^/proc/(thread-)?self/|^/dev/(?=fd/)", f"/proc/{thread}/", text))
    return Path(os.path.realpath(path.parent), path.name)


def file_behind(thread: int, descriptor: int) -> Path:
    return Path(f"/proc/{thread}", "cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}").readlink()


def is_open_for_writing(thread: int, descriptor: int) -> bool:
    details = Path(f"/proc/{thread}/fdinfo/{ctypes.c_int(descriptor).value}").read_text()
    return int(details.partition("flags:")[2].split()[0], 8) & os.O_ACCMODE != os.O_RDONLY


def memory_at(thread: int, address: int, length: int) -> bytes:
    with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), length, address)
