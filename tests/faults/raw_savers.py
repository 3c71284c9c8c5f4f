"""Savers that change their files by the less usual system calls of x86-64, or that get signals. `how` chooses."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import signal
import struct
import threading
import time

LIBC = ctypes.CDLL(None, use_errno=True)
RANK = int(os.environ["RANK"])


def call(number, *arguments):
    """Make a system call once. Python would try some of them again after EINTR."""
    result = LIBC.syscall(number, *(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def opened(file, flags=os.O_RDWR | os.O_CREAT):
    return os.open(file, flags, 0o600)


def submit(descriptor, pieces):
    context, buffers = ctypes.c_ulong(), [ctypes.create_string_buffer(piece) for piece in pieces]
    call(206, len(pieces), ctypes.byref(context))
    requests = [
        ctypes.create_string_buffer(struct.pack("16xH2xiQQq16x", 1, descriptor, ctypes.addressof(each), 1, offset))
        for offset, each in enumerate(buffers)
    ]
    call(209, context.value, len(pieces), struct.pack(f"{len(pieces)}P", *map(ctypes.addressof, requests)))
    call(208, context.value, len(pieces), len(pieces), ctypes.create_string_buffer(32 * len(pieces)), 0)


def by_openat2(directory, data):
    how = struct.pack("3Q", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, 0x10)
    os.write(call(437, opened(directory, os.O_RDONLY), b"/all", how, len(how)), data)
    call(437, -100, bytes(directory / "all"), bytes(24), 24)  # only to read, which is no point


def by_cloning(directory, data):
    (directory / "new").write_bytes(data)
    source, target = opened(directory / "new", os.O_RDONLY), opened(directory / "copy")
    for request, argument in ((0x40049409, source), (0x4020940D, struct.pack("q24x", source))):
        with contextlib.suppress(OSError):  # few file systems can
            fcntl.ioctl(target, request, argument)
    (directory / "new").rename(directory / "all")


def by_aio(directory, data):
    submit(opened(directory / "all", os.O_RDWR | os.O_CREAT | os.O_TRUNC), [data[:1]])
    os.pwrite(opened(directory / "all"), data[1:], 1)


def by_aio_batch(directory, data):
    submit(opened(directory / "all"), [data[:1], data[1:]])


def by_mapping(directory, data, protection=mmap.PROT_READ | mmap.PROT_WRITE):
    os.ftruncate(descriptor := opened(directory / "new"), len(data))
    LIBC.syscall.restype = ctypes.c_long
    address = call(9, 0, len(data), protection, mmap.MAP_SHARED, descriptor, 0)
    call(10, address, len(data), mmap.PROT_READ | mmap.PROT_WRITE)
    ctypes.memmove(address, data, len(data))
    (directory / "new").rename(directory / "all")


def by_late_mapping(directory, data):
    by_mapping(directory, data, mmap.PROT_READ)


def by_ring(directory, data):
    descriptor, settings = opened(directory / "all"), ctypes.create_string_buffer(120)
    try:
        ring = call(425, 1, settings)
    except OSError:  # many containers forbid it
        os.write(descriptor, data)
        return
    _, tail, _, _, _, _, array = struct.unpack_from("7I", settings, 40)
    queue, entries = mmap.mmap(ring, array + 4), mmap.mmap(ring, 64, offset=0x10000000)
    buffer = ctypes.create_string_buffer(data)
    struct.pack_into("B3xiQQI", entries, 0, 23, descriptor, 0, ctypes.addressof(buffer), len(data))
    struct.pack_into("I", queue, tail, 1)
    call(426, ring, 1, 1, 1, 0, 0)


def with_metadata(directory, data):
    os.mknod(directory / "new")
    again = f"/proc/self/fd/{opened(directory / 'new', os.O_RDONLY)}"
    os.write(opened(again, os.O_WRONLY | os.O_TRUNC), data)
    (directory / "new").chmod(0o400)
    os.utime(opened(directory / "new", os.O_RDONLY))
    os.chown(directory / "new", -1, -1)
    with contextlib.suppress(OSError):
        os.setxattr(directory / "new", "user.complete", b"1")
    (directory / "new").rename(directory / "all")


def under_signals(directory, data):
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
    try:
        time.sleep(0.01)
        new = bytes(directory / f"new{RANK}")
        call(1, call(85, new, 0o600), data, len(data))
        call(82, new, bytes(directory / "all"))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def woken_by_a_signal(directory, data):
    signal.signal(signal.SIGALRM, lambda *_: woken.set())
    woken = threading.Event()
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    woken.wait()
    (directory / "new").write_bytes(data)
    (directory / "new").rename(directory / "all")


def save(directory, step, how):
    globals()[how](directory, b"%d%d" % (step, step))
    return 11 * step


def load(directory, how):
    return int((directory / "all").read_bytes())
