"""Time the README's first command in a fresh clone of HEAD, with a new Python environment and empty caches."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]


def main():
    command = re.search(r"```sh\n(.*?) +#", (ROOT / "README.md").read_text(encoding="utf-8"))[1]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["git", "clone", "--quiet", ROOT, folder / "clone"], check=True)
        subprocess.run([sys.executable, "-m", "venv", folder / "python"], check=True)
        caches = {each: str(folder / each) for each in ("CKPT_COMPAT_CACHE", "UV_CACHE_DIR", "PIP_CACHE_DIR")}
        variables = os.environ | caches | {"PATH": f"{folder}/python/bin{os.pathsep}{os.environ['PATH']}"}
        started = time.monotonic()
        subprocess.run(command, shell=True, cwd=folder / "clone", env=variables, check=True)
        print(f"{command}: {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
