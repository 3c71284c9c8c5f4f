"""Time the whole sweep from an empty archive, and sample the disk that it takes. Run it again to go on."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import click

SAMPLE_SECONDS = 15


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("arguments", nargs=-1)
def main(folder, arguments):
    """FOLDER holds the cache, the report and the figures so far. ARGUMENTS go to `ckpt-compat releases`."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "figures.json"
    figures = json.loads(file.read_text()) if file.exists() else {"seconds": 0, "peak_bytes": 0, "starts": 0}
    figures["starts"] += 1
    variables = os.environ | {"CKPT_COMPAT_CACHE": str(folder / "cache"), "UV_CACHE_DIR": str(folder / "cache/uv")}
    command = [sys.executable, "-m", "compat", "releases", "--out", folder / "report", *arguments]
    with subprocess.Popen(command, env=variables) as sweep:
        before = time.monotonic() - figures["seconds"]
        while sweep.poll() is None:
            time.sleep(SAMPLE_SECONDS)
            # `du` gives no sum if a folder is deleted under it, and that sample is then left out.
            size = subprocess.run(["du", "-sk", folder], capture_output=True, text=True).stdout.partition("\t")[0]
            peak = max(figures["peak_bytes"], int(size or 0) * 1024)
            figures |= {"seconds": time.monotonic() - before, "peak_bytes": peak}
            file.write_text(json.dumps(figures))
    minutes, gigabytes = figures["seconds"] / 60, figures["peak_bytes"] / 1e9
    print(f"{minutes:.0f} minutes in {figures['starts']} starts, and at most {gigabytes:.1f} GB")
    sys.exit(sweep.returncode)


if __name__ == "__main__":
    main()
