"""The system calls by which a process can change a file, and which of them hide changes from a watcher."""

from __future__ import annotations

import dataclasses
import mmap
import os

# For each machine: its column in FILE_CALLS, the kernel's code for it, and the number of seccomp.
MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
CREATING = os.O_CREAT | os.O_TRUNC
CLONING = (0x40049409, 0x4020940D)  # FICLONE and FICLONERANGE
# What is said of a save that does these. The watcher does not see each change that follows from them.
THROUGH_A_MAPPING = "it can change a file through a mapping, and a stop between two such writes was not tried"
THROUGH_A_RING = "it uses io_uring, and a stop between two of the operations in a ring was not tried"
IN_A_BATCH = "it submits several writes in one call, and a stop between those was not tried"
OUT_OF_SIGHT = "it makes calls whose files cannot be told, so not every stop was tried"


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
    # Every request that passes data in, since each file system has its own that change a file.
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
