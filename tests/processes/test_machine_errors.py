"""Trouble on the machine ends in right results or in a harness error, and never in a verdict against a library."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from compat.engine.evaluate import Evaluator
from compat.processes import group
from compat.processes.folders import scratch_folder
from compat.processes.pool import Pool
from compat.subjects.subject import Trial
from compat.subjects.trees.generate import generate
from compat.subjects.trees.subject import TreeSubject
from tests.conftest import COMMAND, PLAIN, ROUND_TRIP, alive, wait_until

LOGGED = """
    import pathlib, time
    here = pathlib.Path(__file__)
    def save(directory):
        return 1
    def load(directory):
        with here.with_name("log").open("a") as log:
            print(here.stem, file=log)
        while here.stem == "slow" and not here.with_name("go").exists():
            time.sleep(0.05)
        return 1
    """


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_worker_and_resumes_without_redoing(cli, write, tmp_path, number):
    (tmp_path / "scratch").mkdir()
    files = [part for name in ("quick", "slow") for part in ("--scenario", write(f"{name}.py", LOGGED))]
    host = subprocess.Popen(
        [*COMMAND, "run", *PLAIN, *files], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path / "scratch")}
    )
    journal, log = tmp_path / "reports/local/journal-1-of-1.jsonl", tmp_path / "log"
    wait_until(lambda: log.exists() and "slow" in log.read_text() and "pass" in journal.read_text())
    workers = psutil.Process(host.pid).children(recursive=True)
    host.send_signal(number)
    status = host.wait(60)
    assert len(workers) >= 2
    wait_until(lambda: not alive(workers), 10)
    if number != signal.SIGKILL:
        assert (status, list((tmp_path / "scratch").iterdir())) == (130, [])
        assert [r["case"] for r in json.loads((journal.parent / "results.json").read_text())["results"]] == ["quick"]
    (tmp_path / "go").touch()
    done = cli("run", "--resume", TMPDIR=str(tmp_path / "scratch"))
    assert list((tmp_path / "scratch").iterdir()) == []
    assert (done.status, done.verdicts) == (0, ["pass", "pass"])
    assert log.read_text().count("quick") == 1


def test_a_run_leaves_the_folders_of_a_live_run_and_of_others_alone(tmp_path):
    (theirs := tmp_path / "ckpt-compat-notes").mkdir()
    with scratch_folder(tmp_path) as first, scratch_folder(tmp_path):
        assert first.exists()
    assert list(tmp_path.iterdir()) == [theirs]


def test_a_full_disk_is_a_harness_error(cli, write):
    source = ROUND_TRIP.replace('(directory / "n").write_text("7")', 'open("/dev/full", "wb", 0).write(b"7")')
    done = cli("run", *PLAIN, "--scenario", write("s.py", source))
    assert (done.status, done.verdicts) == (3, ["harness-error"])
    assert "No space left" in done.output


def test_a_locale_without_accents_gives_results_or_the_cause(cli, write):
    source = 'save, load = (lambda _: {"\\xeb": 1}), (lambda _: {"\\xeb": 2})'
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = cli("run", *PLAIN, "--scenario", write("s.py", source), **ascii_only)
    assert (done.status, done.verdicts) == (1, ["corrupt"])
    done = cli("run", *PLAIN, "--scenario", write("zoë.py", source), **ascii_only)
    assert (done.status, "PYTHONUTF8=1" in done.output) == (2, True)


def test_a_taken_port_is_tried_again(environments, monkeypatch):
    [case] = generate(("jax", "jax"), 1, 0, ["2x1"], ["1x1"])
    with socket.create_server(("127.0.0.1", 0)) as taken, Pool(60, 2, start_timeout=20) as pool:
        answers, real = [[taken.getsockname()[1]] * 2], group._free_ports
        monkeypatch.setattr(group, "_free_ports", lambda count: answers.pop() if answers else real(count))
        assert Evaluator(pool, environments).outcome(Trial(TreeSubject(case), "0.11", "0.11")).verdict == "pass"
    assert answers == []


@pytest.mark.parametrize("stack", ["0.6", "0.11", "torch2.13"])
def test_ranks_listen_on_loopback_only(cli, write, stack):
    source = """
        import os, pathlib
        def save(directory):
            if "jax" in __import__("sys").modules:
                from jax.experimental import multihost_utils
                multihost_utils.sync_global_devices("open the connections")
            ours = {os.readlink(fd) for fd in pathlib.Path("/proc/self/fd").iterdir() if fd.exists()}
            tables = pathlib.Path("/proc/net").glob("tcp*")
            rows = [row.split() for file in tables for row in file.read_text().splitlines()]
            hosts = [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in ours]
            return {"listens": bool(hosts), "elsewhere": [host for host in hosts if not host.endswith("0100007F")]}
        def load(directory):
            return {"listens": True, "elsewhere": []}
        """
    done = cli(
        "run", "--save", stack, "--load", sys.executable, "--save-on", "2x1", "--scenario", write("s.py", source)
    )
    assert done.verdicts == ["pass"], done.output


def on_requirements(cli, write, text, *options, **variables):
    stack = write("own.txt", text)
    return cli("run", "--save", stack, "--load", stack, "--scenario", write("s.py", ROUND_TRIP), *options, **variables)


def test_an_unreachable_index_is_a_harness_error_and_a_conflict_is_a_broken_stack(cli, write, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = {"UV_DEFAULT_INDEX": f"http://127.0.0.1:{closed.getsockname()[1]}/simple", "UV_HTTP_RETRIES": "0"}
        done = on_requirements(cli, write, "six", CKPT_COMPAT_CACHE=str(tmp_path / "cache"), **index)
    assert (done.status, done.verdicts) == (3, ["harness-error"])
    done = on_requirements(cli, write, "six==1.16.0\nsix==1.15.0")
    assert (done.status, done.verdicts) == (1, ["broken-stack"])


def test_a_missing_python_is_named_and_the_other_stacks_run(cli, write):
    stacks = ("--save", sys.executable, "--load", write("future.txt", "# python: 3.99\nsix"), "--load", sys.executable)
    done = cli("run", *stacks, "--scenario", write("s.py", ROUND_TRIP), UV_PYTHON_DOWNLOADS="never")
    assert (done.status, done.verdicts) == (3, ["harness-error", "pass"])
    assert "uv python install 3.99" in done.output


def test_two_runs_share_one_build_and_a_half_built_environment_is_replaced(cli, write, tmp_path):
    cache = {"CKPT_COMPAT_CACHE": str(tmp_path / "cache")}
    stack, file = write("own.txt", "six==1.16.0"), write("s.py", f"import six\n{ROUND_TRIP}")

    def run(out):
        return cli("run", "--save", stack, "--load", stack, "--scenario", file, "--out", out, **cache)

    with ThreadPoolExecutor(2) as executor:
        both = list(executor.map(run, "ab"))
    assert [done.status for done in both] == [0, 0]
    assert sum("Building own" in done.output for done in both) == 1
    [folder] = (tmp_path / "cache/envs").glob("own-*/")
    folder.rename(folder.with_name(f".{folder.name}.interrupted"))
    assert run("c").status == 0
    assert not list(folder.parent.glob(".own*"))
    assert "own-" in cli("stacks", **cache).stdout
    assert cli("stacks", "--remove", "own", **cache).status == 0
    assert not folder.exists()
