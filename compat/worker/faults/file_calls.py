"""Have the kernel hold each system call by which a process changes a file, until another process lets it go.

This is seccomp's user notification. It sees native threads and child processes, and nothing is patched.
strace cannot take its place, since it counts calls for each thread apart, and cannot keep to one folder.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import errno
import fcntl
import mmap
import os
import platform
import re
import struct
from pathlib import Path

# Each machine has its column in FILE_CALLS, the kernel's code for it, and the number of seccomp.
MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
CREATING = os.O_CREAT | os.O_TRUNC
CLONING = (0x40049409, 0x4020940D)  # FICLONE and FICLONERANGE
# The watcher does not see each change that follows from such calls, so the result carries these caveats.
THROUGH_A_MAPPING = "it can change a file through a mapping, and a stop between two such writes was not tried"
THROUGH_A_RING = "it uses io_uring, and a stop between two of the operations in a ring was not tried"
IN_A_BATCH = "it submits several writes in one call, and a stop between those was not tried"
OUT_OF_SIGHT = "it makes calls whose files cannot be told, so not every stop was tried"
LISTENING = 29  # SECCOMP_FILTER_FLAG_TSYNC, SPEC_ALLOW, NEW_LISTENER and TSYNC_ESRCH
WAIT_KILLABLE_RECV = 32  # From Linux 5.19. Once the watcher has a call, only a fatal signal ends its wait
X32_CALL = 1 << 30
AT_FDCWD, RESOLVE_IN_ROOT, SA_RESTART = -100, 0x10, 1 << 28
AIO_WRITES = (1, 8)  # IOCB_CMD_PWRITE and IOCB_CMD_PWRITEV


@dataclasses.dataclass(frozen=True)
class FileCall:
    numbers: tuple[int, int | None]  # on x86-64 and on aarch64
    verb: str
    files: tuple[tuple[int | None, int | None], ...] = ()  # the arguments with each file's descriptor and path
    only_with: tuple[int, int] | None = None  # an argument, and the bits of which it must have one
    takes_space: bool = False
    blind_spot: str = ""


BY_PATH, BY_DESCRIPTOR, BY_BOTH = ((None, 0),), ((0, None),), ((0, 1),)
FILE_CALLS = {
    "open": FileCall((2, None), "opened", BY_PATH, (1, CREATING)),
    "creat": FileCall((85, None), "opened", BY_PATH),
    "openat": FileCall((257, 56), "opened", BY_BOTH, (2, CREATING)),
    "openat2": FileCall((437, 437), "opened", BY_BOTH),  # its flags lie in memory, which a filter cannot read
    "open_by_handle_at": FileCall((304, 265), "emptied a file by handle", (), (2, os.O_TRUNC), blind_spot=OUT_OF_SIGHT),
    "write": FileCall((1, 64), "wrote to", BY_DESCRIPTOR, takes_space=True),
    "pwrite64": FileCall((18, 68), "wrote to", BY_DESCRIPTOR, takes_space=True),
    "writev": FileCall((20, 66), "wrote to", BY_DESCRIPTOR, takes_space=True),
    "pwritev": FileCall((296, 70), "wrote to", BY_DESCRIPTOR, takes_space=True),
    "pwritev2": FileCall((328, 287), "wrote to", BY_DESCRIPTOR, takes_space=True),
    "sendfile": FileCall((40, 71), "wrote to", BY_DESCRIPTOR, takes_space=True),
    "splice": FileCall((275, 76), "wrote to", ((2, None),), takes_space=True),
    "copy_file_range": FileCall((326, 285), "wrote to", ((2, None),), takes_space=True),
    "io_submit": FileCall((209, 2), "wrote to", takes_space=True),
    # Every request that passes data in is held, since each file system has its own that change a file.
    "ioctl": FileCall((16, 29), "sent a request to", BY_DESCRIPTOR, (1, 1 << 30)),
    "mmap": FileCall((9, 222), "mapped", ((4, None),), (3, mmap.MAP_SHARED), blind_spot=THROUGH_A_MAPPING),
    "io_uring_setup": FileCall((425, 425), "set up io_uring", blind_spot=THROUGH_A_RING),
    "io_uring_enter": FileCall((426, 426), "submitted to io_uring", (), (1, 0xFFFFFFFF), blind_spot=THROUGH_A_RING),
    "truncate": FileCall((76, 45), "resized", BY_PATH),
    "ftruncate": FileCall((77, 46), "resized", BY_DESCRIPTOR),
    "fallocate": FileCall((285, 47), "reserved space for", BY_DESCRIPTOR, takes_space=True),
    "rename": FileCall((82, None), "renamed", ((None, 0), (None, 1))),
    "renameat": FileCall((264, 38), "renamed", ((0, 1), (2, 3))),
    "renameat2": FileCall((316, 276), "renamed", ((0, 1), (2, 3))),
    "mkdir": FileCall((83, None), "made the folder", BY_PATH, takes_space=True),
    "mkdirat": FileCall((258, 34), "made the folder", BY_BOTH, takes_space=True),
    "mknod": FileCall((133, None), "made the file", BY_PATH, takes_space=True),
    "mknodat": FileCall((259, 33), "made the file", BY_BOTH, takes_space=True),
    "link": FileCall((86, None), "made the link", ((None, 1),), takes_space=True),
    "symlink": FileCall((88, None), "made the link", ((None, 1),), takes_space=True),
    "linkat": FileCall((265, 37), "made the link", ((2, 3),), takes_space=True),
    "symlinkat": FileCall((266, 36), "made the link", ((1, 2),), takes_space=True),
    "rmdir": FileCall((84, None), "removed", BY_PATH),
    "unlink": FileCall((87, None), "removed", BY_PATH),
    "unlinkat": FileCall((263, 35), "removed", BY_BOTH),
    # A load may go by these: it takes the newest file, say, or one that is marked.
    "chmod": FileCall((90, None), "set the mode of", BY_PATH),
    "fchmod": FileCall((91, 52), "set the mode of", BY_DESCRIPTOR),
    "fchmodat": FileCall((268, 53), "set the mode of", BY_BOTH),
    "fchmodat2": FileCall((452, 452), "set the mode of", BY_BOTH),
    "chown": FileCall((92, None), "set the owner of", BY_PATH),
    "fchown": FileCall((93, 55), "set the owner of", BY_DESCRIPTOR),
    "lchown": FileCall((94, None), "set the owner of", BY_PATH),
    "fchownat": FileCall((260, 54), "set the owner of", BY_BOTH),
    "utime": FileCall((132, None), "set the times of", BY_PATH),
    "utimes": FileCall((235, None), "set the times of", BY_PATH),
    "futimesat": FileCall((261, None), "set the times of", BY_BOTH),
    "utimensat": FileCall((280, 88), "set the times of", BY_BOTH),
    "setxattr": FileCall((188, 5), "changed an attribute of", BY_PATH),
    "lsetxattr": FileCall((189, 6), "changed an attribute of", BY_PATH),
    "fsetxattr": FileCall((190, 7), "changed an attribute of", BY_DESCRIPTOR),
    "setxattrat": FileCall((463, 463), "changed an attribute of", BY_BOTH),
    "removexattr": FileCall((197, 14), "changed an attribute of", BY_PATH),
    "lremovexattr": FileCall((198, 15), "changed an attribute of", BY_PATH),
    "fremovexattr": FileCall((199, 16), "changed an attribute of", BY_DESCRIPTOR),
    "removexattrat": FileCall((466, 466), "changed an attribute of", BY_BOTH),
    "file_setattr": FileCall((469, 469), "changed an attribute of", BY_BOTH),
    # It changes no file. See `HeldCall.make_restartable`.
    "rt_sigaction": FileCall((13, 134), "set a signal's handler"),
}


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
        return resolve_files(held, name, arguments)
    except (OSError, OverflowError, struct.error) as error:
        if getattr(error, "errno", None) in (errno.EACCES, errno.EPERM):
            return dataclasses.replace(held, verb=f"called {name}", blind_spot=OUT_OF_SIGHT)
        return held  # it names a descriptor or memory that is not there and will fail, or its thread is gone


def resolve_files(held: HeldCall, name: str, arguments: list[int]) -> HeldCall:
    """Return the call with what it does to which files, or as it is if it can change none."""
    call, thread, flags, resolving = FILE_CALLS[name], held.thread, CREATING, 0
    if name == "rt_sigaction":
        return dataclasses.replace(held, handler=arguments[1])
    if name == "openat2":
        flags, _, resolving = struct.unpack("3Q", read_memory(thread, arguments[2], 24))
    elif call.verb == "opened" and call.only_with:
        flags = arguments[call.only_with[0]]
    # A mapping that may only be read can be opened for writing later, if its descriptor allows that.
    if not flags & CREATING or (name == "mmap" and not is_open_for_writing(thread, arguments[4])):
        return held
    paths = [resolve_path(thread, arguments, *file, bool(resolving & RESOLVE_IN_ROOT)) for file in call.files]
    if call.verb in ("opened", "resized"):
        paths = [Path(os.path.realpath(path)) for path in paths]
    verb, writes, blind_spot = call.verb, call.takes_space, call.blind_spot
    if name == "ioctl" and arguments[1] & 0xFFFFFFFF in CLONING:
        verb, writes = "cloned into", True
    if name == "io_submit":
        paths = submitted_files(thread, arguments[1], arguments[2])
        blind_spot = IN_A_BATCH if len(paths) > 1 else ""
    empties = verb == "opened" and bool(flags & os.O_TRUNC)
    return HeldCall(held.listener, held.ticket, thread, verb, tuple(paths), empties, writes, blind_spot)


def submitted_files(thread: int, count: int, address: int) -> list[Path]:
    pointers = struct.iter_unpack("Q", read_memory(thread, address, 8 * min(count, 1 << 20)))
    requests = (struct.unpack("16xH2xi", read_memory(thread, pointer, 24)) for [pointer] in pointers)
    return [file_behind(thread, descriptor) for command, descriptor in requests if command in AIO_WRITES]


def resolve_path(
    thread: int, arguments: list[int], descriptor_at: int | None, path_at: int | None, rooted: bool
) -> Path:
    """Return the path that a call's arguments name. With `rooted`, an absolute one too begins at the descriptor."""
    descriptor = AT_FDCWD if descriptor_at is None else ctypes.c_int(arguments[descriptor_at]).value
    address = 0 if path_at is None else arguments[path_at]
    text = os.fsdecode(read_memory(thread, address, 4096).partition(b"\0")[0]) if address else ""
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


def read_memory(thread: int, address: int, length: int) -> bytes:
    with Path(f"/proc/{thread}/mem").open("rb", buffering=0) as memory:
        return os.pread(memory.fileno(), length, address)
