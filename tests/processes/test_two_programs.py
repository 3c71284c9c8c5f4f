"""A save and a load share the checkpoint and nothing else, as two real programs would."""

import pytest

from compat.engine.evaluate import Evaluator
from compat.processes.folders import copy_whole
from compat.processes.group import Group
from compat.processes.pool import Pool
from compat.subjects.subject import Trial
from compat.subjects.trees.generate import generate
from compat.subjects.trees.subject import TreeSubject
from tests.conftest import PLAIN


def test_a_load_that_reads_nothing_does_not_draw_what_the_save_drew(cli, write):
    draws = {
        "weights": "torch.nn.Linear(4, 4).state_dict()",
        "legacy": "numpy.random.rand(4)",
        "standard": "random.random()",
        "order": "list({str(n) for n in range(50)})",
    }
    source = "import numpy, random, torch\nsave = load = lambda directory: {}"
    files = [part for name, draw in draws.items() for part in ("--scenario", write(f"{name}.py", source.format(draw)))]
    done = cli("run", "--save", "torch2.13", "--load", "torch2.13", *files, "--no-explain", PYTHONHASHSEED="random")
    assert {result["case"]: result["verdict"] for result in done.results} == dict.fromkeys(draws, "corrupt")


def test_the_ranks_that_saved_a_case_do_not_load_it(environments, monkeypatch):
    groups, real = {}, Group.run

    def run(group, job, timeout):
        groups[job["call"]["action"]] = group
        return real(group, job, timeout)

    monkeypatch.setattr(Group, "run", run)
    [case] = generate(("jax", "jax"), 1, 0, ["1x2"], ["1x2"])
    with Pool(120, 1) as pool:
        assert Evaluator(pool, environments).outcome(Trial(TreeSubject(case), "0.11", "0.11")).verdict == "pass"
    assert groups["save"] is not groups["load"]


@pytest.mark.parametrize(
    ("pointer", "follow", "said"),
    [
        ("(d / 'at').write_text(str(d / 'n'))", "Path((d / 'at').read_text())", "store paths relative"),
        ("(d / 'at').symlink_to(d / 'n')", "(d / 'at')", "the link at holds the absolute path"),
        ("shutil.copy(d / 'n', tempfile.gettempdir())", "Path(tempfile.gettempdir(), 'n')", "No such file"),
    ],
    ids=["a stored path", "an absolute link", "the temporary folder"],
)
def test_the_place_where_it_was_saved_is_gone(cli, write, pointer, follow, said):
    source = f"""
        import shutil, tempfile
        from pathlib import Path
        def save(d):
            (d / 'n').write_text('7')
            {pointer}
            return '7'
        def load(d):
            return {follow}.read_text()
        """
    done = cli("run", *PLAIN, "--scenario", write("s.py", source))
    assert done.verdicts == ["load-error"]
    assert said in done.results[0]["detail"]


def test_links_stay_links_in_a_run_and_in_a_kept_checkpoint(cli, write):
    source = """
        def save(d):
            (d / "step_3").mkdir()
            (d / "step_3/up").symlink_to("..")
            (d / "latest").symlink_to("step_3")
            (d / "best").symlink_to("step_1")
            return ["step_3", "step_1"]
        def load(d):
            return [str((d / name).readlink()) for name in ("latest", "best")]
        """
    file = write("s.py", source)
    assert cli("run", *PLAIN, "--scenario", file).verdicts == ["pass"]
    assert cli("keep", "kept", "--scenario", file).status == 0
    assert cli("verify", "kept", "--scenario", file).verdicts == ["pass"]


def test_a_copy_of_someones_checkpoint_leads_nowhere_into_the_original(write, tmp_path):
    blob, own = write("blobs/a", "outside"), write("snapshot/own", "inside")
    (own.parent / "weights").symlink_to("../blobs/a")
    (own.parent / "latest").symlink_to(own)
    copy_whole(own.parent, copy := tmp_path / "elsewhere/copy")
    assert [(copy / name).read_text() for name in ("weights", "latest")] == ["outside", "inside"]
    assert str((copy / "latest").readlink()) == "own"
    for name in ("weights", "latest"):
        (copy / name).write_text("spoilt")
    assert (blob.read_text(), own.read_text()) == ("outside", "inside")


@pytest.mark.parametrize(
    ("start", "verdict"),
    [
        ("threading.Thread(target=write).start()", "pass"),
        ("concurrent.futures.ThreadPoolExecutor().submit(write)", "pass"),
        ("multiprocessing.get_context('fork').Process(target=write).start()", "pass"),
        ("atexit.register(write)", "pass"),
        ("left_open.append(gzip.open(d / 'n', 'wt')); left_open[0].write('7')", "pass"),
        ("threading.Thread(target=lambda: time.sleep(60) or write(), daemon=True).start()", "load-error"),
        ("write(); threading.Thread(target=time.sleep, args=(600,)).start()", "crash"),
    ],
)
def test_a_save_ends_when_its_interpreter_would(cli, write, start, verdict):
    source = f"""
        import atexit, concurrent.futures, gzip, multiprocessing, threading, time
        left_open = []
        def save(d):
            def write():
                time.sleep(0.5)
                (d / 'n').write_bytes(gzip.compress(b'7'))
            {start}
            return b'7'
        def load(d):
            return gzip.decompress((d / 'n').read_bytes())
        """
    done = cli("run", *PLAIN, "--scenario", write("s.py", source), "--timeout", 6, "--no-explain")
    assert done.verdicts == [verdict], done.output


def test_a_file_name_that_is_not_utf_8_costs_no_report(cli, write):
    source = "import os\nNOTE = os.fsdecode(b'caf\\xe9')\nsave = load = lambda d: {NOTE: NOTE}"
    done = cli("run", *PLAIN, "--scenario", write("s.py", source))
    assert (done.status, done.results[0]["detail"][:9]) == (0, "caf\\udce9")
    assert (done.out / "index.html").exists()
