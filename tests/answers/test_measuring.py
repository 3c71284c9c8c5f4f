"""`ask --measure` runs what is unknown, and keeps it in the user's cache."""

import json

from compat.model.files import PUBLISHED, cache_directory, revise
from compat.model.measurements import STORE, read_measurements, store_of, write_measurements


def test_what_is_unknown_is_run_once_and_known_from_then_on(cli, environments, tmp_path):
    assert environments["0.6"] != environments["0.11"]  # this builds both in the usual cache
    (results := tmp_path / "results").mkdir()
    write_measurements(results, store_of([revise(read_measurements(PUBLISHED).run, tables=())]))
    stored = (results / STORE).read_bytes()
    (cache := tmp_path / "cache").mkdir()
    (cache / "envs").symlink_to(cache_directory() / "envs")

    def answer(*more):
        arguments = "--save", "0.6", "--load", "0.11", "--workload", "msgpack", "--results", results, "--json", *more
        done = cli("ask", *arguments, CKPT_COMPAT_CACHE=str(cache))
        found = json.loads(done.stdout)["workloads"]["msgpack"]
        return done.status, found["answer"], found["findings"]

    assert answer()[:2] == (1, "unknown")
    assert answer("--measure") == answer() == answer("--measure") == (0, "care", ["prng-default"])
    assert (len(list(cache.rglob(STORE))), (results / STORE).read_bytes()) == (1, stored)
    assert answer("--save-on", "4", "--load-on", "8")[1] == "unknown"
