"""Every way to change a file is a point or a caveat, and holding a call gives the save no error of our making."""

import os
import platform
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from compat.worker.faults import file_calls
from compat.worker.faults.watcher import Watch, WatchedRank
from tests.conftest import PLAIN, run_command, wait_until

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the savers use the call numbers of x86-64")
SAVERS = Path(__file__).with_name("raw_savers.py")
HOWS = ("by_openat2", "by_cloning", "by_aio", "by_aio_batch", "by_mapping", "by_late_mapping", "by_ring")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    entries = [
        f'[[scenario]]\nfile = "{SAVERS}"\nname = "{how}"\n'
        f'save_params = {{ how = "{how}" }}\nload_params = {{ how = "{how}" }}\n'
        for how in (*HOWS, "with_metadata", "woken_by_a_signal", "under_signals")
    ]
    (folder / "ckpt-compat.toml").write_text("".join(entries) + 'save_on = "2x1"\n')
    return run_command(folder, "run", *PLAIN, "--fault", "kill", "--fault", "full-disk", "--no-explain")


def points(done, name, how="kill"):
    found = (result for result in done.results if result["case"].startswith(f"{name}: {how},"))
    return [(re.search(r"rank \d, (.*) #", each["case"])[1], each["verdict"]) for each in found]


def test_a_file_that_openat2_empties_is_lost(searched):
    assert points(searched, "by_openat2") == [("opened `all`", "pass"), ("wrote to `all`", "load-error")]


def test_an_asynchronous_write_is_a_point_and_needs_space(searched):
    writes = [("wrote to `all`", "load-error"), ("wrote to `all`", "corrupt")]
    assert points(searched, "by_aio") == [("opened `all`", "pass"), *writes]
    assert points(searched, "by_aio", "full-disk") == writes


@pytest.mark.parametrize("how", ["kill", "full-disk"])
def test_each_clone_is_a_point(searched, how):
    assert points(searched, "by_cloning", how).count(("cloned into `copy`", "pass")) == 2


def test_changes_of_metadata_are_points(searched):
    verbs = ["made the file", "opened", "wrote to", *(f"set the {each} of" for each in ("mode", "times", "owner"))]
    expected = [f"{verb} `new`" for verb in (*verbs, "changed an attribute of")] + ["renamed `new` to `all`"]
    assert points(searched, "with_metadata") == [(what, "pass") for what in expected]


def test_survives_is_not_said_of_changes_that_were_not_seen(searched):
    blind_spots = {
        "by_aio_batch": file_calls.IN_A_BATCH,
        "by_mapping": file_calls.THROUGH_A_MAPPING,
        "by_late_mapping": file_calls.THROUGH_A_MAPPING,
        "by_ring": file_calls.THROUGH_A_RING,
    }
    found = {(each["name"], each["fault"]): each["caveats"] for each in searched.data["faults"] if "caveats" in each}
    assert found == {(name, fault): [text] for name, text in blind_spots.items() for fault in ("kill", "full-disk")}
    rows = [line for line in searched.stdout.splitlines() if line.split()[:1] in [[name] for name in blind_spots]]
    assert len(rows) == 4
    assert all("survives here" in row and not re.search("survives(?! here)", row) for row in rows)
    assert points(searched, "by_ring")[0] == ("set up io_uring", "pass")


def test_signals_neither_fail_a_save_nor_lose_their_effect(searched):
    for how in ("kill", "kill-all"):
        assert [verdict for _, verdict in points(searched, "under_signals", how)] == ["pass"] * 6
    assert [verdict for _, verdict in points(searched, "woken_by_a_signal")] == ["pass"] * 3


HELD = """
import os, signal, socket, sys
from compat.worker.faults import file_calls
file_calls.WAIT_KILLABLE_RECV = {flag}
socket.send_fds(socket.socket(fileno=os.dup(0)), [b"."], [file_calls.hold_file_calls()])
signal.signal(signal.SIGUSR1, lambda *_: None)
{body}
file_calls.check_in()
"""


def watched(watch, body, flag=32):
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-B", "-c", HELD.format(flag=flag, body=body)]
    with ours, theirs, subprocess.Popen(command, stdin=theirs, cwd=watch.directory) as process:
        theirs.close()
        [listener], watch.pid = socket.recv_fds(ours, 1, 1)[1], process.pid
        watch.follow([WatchedRank(process.pid, listener, ours.fileno())], 60)
        os.close(listener)
    return process.returncode


class Signalling(Watch):
    """This sends a signal while the first operation is held, and waits until the kernel has acted on it."""

    def _let_go(self, ranks):
        if self._held and not hasattr(self, "signalled"):
            self.signalled, status = True, Path(f"/proc/{self.pid}/status")
            os.kill(self.pid, signal.SIGUSR1)
            wait_until(lambda: re.search(r"State:\tD|ShdPnd:\t0+\n", status.read_text()))
        super()._let_go(ranks)


NO_SUCH_FLAG = 1 << 20  # which this kernel refuses, as one before Linux 5.19 refuses the real one
HAS_THE_FLAG = tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (5, 19)


@pytest.mark.parametrize(
    ("flag", "restarting", "disturbed"),
    [(32, False, not HAS_THE_FLAG), (NO_SUCH_FLAG, False, True), (NO_SUCH_FLAG, True, False)],
)
def test_a_signal_during_the_hold_is_harmless_or_noticed(tmp_path, flag, restarting, disturbed):
    watch = Signalling(tmp_path, restarting=restarting)
    status = watched(watch, "os.mkdir('made')", flag)
    assert (watch.disturbed, status, (tmp_path / "made").exists()) == (disturbed, int(disturbed), not disturbed)
    assert [operation.what for operation in watch.done] == ([] if disturbed else ["made the folder `made`"])


def test_a_32_bit_call_is_not_mistaken_for_another(tmp_path):
    watch = Watch(tmp_path)
    watched(watch, "import ctypes; ctypes.CDLL(None).syscall(1 << 30 | 39)")
    assert [(each.what, each.blind_spot) for each in watch.done] == [("made a 32-bit call", file_calls.OUT_OF_SIGHT)]


@pytest.mark.parametrize(("column", "header"), [(0, "*/asm/unistd_64.h"), (1, "asm-generic/unistd.h")])
def test_the_numbers_are_those_of_the_kernels_headers(column, header):
    if not (file := next(Path("/usr/include").glob(header), None)):
        pytest.skip("the kernel's headers are not installed")
    numbers = {
        name: int(number) for name, number in re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", file.read_text())
    }
    ours = {name: call.numbers[column] for name, call in file_calls.FILE_CALLS.items()}
    older = {name: number for name, number in ours.items() if (number or 0) < max(numbers.values())}
    assert len(older) > 50
    assert older == {name: numbers.get(name) for name in older}
