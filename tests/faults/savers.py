"""Save rightly or with a planted bug, as `how` chooses."""

import hashlib
import json
import os
import random
import shutil
import tempfile
import threading
import time
from pathlib import Path

RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def state_at(step):
    return {"w": 10 * step, "b": 10 * step + 1}


def replace(file, text):
    file.with_suffix(".tmp").write_text(text)
    file.with_suffix(".tmp").replace(file)


def in_place(directory, step):
    (directory / "all").write_text(json.dumps(state_at(step)))


def two_renames(directory, step):
    for name, value in state_at(step).items():
        replace(directory / name, json.dumps({name: value}))


def marker_first(directory, step):
    replace(directory / "latest", str(step))
    (directory / str(step)).write_text(json.dumps(state_at(step)))


def right(directory, step):
    replace(directory / "all", json.dumps(state_at(step)))


def by_absolute_path(directory, step):
    file = directory / f"{random.getrandbits(64):x}.json"
    text = json.dumps(state_at(step))
    file.write_text(text)
    replace(directory / "pointer", f"{hashlib.sha256(text.encode()).hexdigest()} {file}")


def beside(directory, step):
    new, old = directory.with_name("new"), directory.with_name("old")
    new.mkdir(exist_ok=True)
    in_place(new, step)
    directory.rename(old)
    new.rename(directory)
    for file in old.iterdir():
        file.unlink()
    old.rmdir()


def locking(directory, step):
    (directory / "lock").mkdir()
    right(directory, step)
    (directory / "lock").rmdir()


def swallowing(directory, step):
    try:
        right(directory, step)
    except OSError as error:
        print(error)


def hard_linked(directory, step):
    (directory / "work").write_text(json.dumps(state_at(step)))
    if not (directory / "all").exists():
        os.link(directory / "work", directory / "all")


def making_room(directory, step):
    try:
        right(directory, step)
    except OSError:
        time.sleep(2)
        (directory / "all").unlink()
        raise


def moving_in(directory, step):
    file = Path(tempfile.gettempdir(), "state")
    file.write_text(json.dumps(state_at(step)))
    shutil.move(file, directory / "all")


def with_notes(directory, step):
    right(directory, step)
    replace(directory / "README", "Never read.")


def in_a_thread(directory, step):
    threading.Timer(0.1, in_place, (directory, step)).start()


def for_each_rank(directory, step):
    time.sleep(0.02 * (WORLD - RANK))
    replace(directory / f"rank{RANK}", json.dumps({f"part{RANK}": step}))


def save(directory, step, how):
    globals()[how](directory, step)
    return {f"part{rank}": step for rank in range(WORLD)} if how == "for_each_rank" else state_at(step)


def load(directory, how):
    if how == "by_absolute_path":
        digest, file = (directory / "pointer").read_text().split()
        data = (directory / file).read_bytes()
        assert hashlib.sha256(data).hexdigest() == digest
        return json.loads(data)
    if how == "marker_first":
        names = [(directory / "latest").read_text()]
    else:
        names = {"two_renames": "wb", "for_each_rank": ["rank0", "rank1"]}.get(how, ["all"])
    return {key: value for name in names for key, value in json.loads((directory / name).read_text()).items()}
