"""Take distilgpt2 through Orbax 0.6 on 8 devices, Orbax 0.11 on 2x2, and torch DCP at world size 3."""

import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from compat.model.files import cache_directory
from compat.model.results import read_results

SCENARIO = Path(__file__).with_name("real_model_scenario.py")
FILE = "distilbert/distilgpt2/resolve/main/model.safetensors"


def downloaded():
    file = cache_directory() / "models/distilgpt2.safetensors"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        address = f"{os.environ.get('HF_ENDPOINT', 'https://huggingface.co')}/{FILE}"
        shutil.move(urllib.request.urlretrieve(address, file.with_suffix(".partial"))[0], file)
    return file


def main(folder=None):
    original = Path(folder, "model.safetensors").resolve() if folder else downloaded()
    with tempfile.TemporaryDirectory() as work:
        carried = f"{work}/carried"
        hops = [
            [
                "--save=0.6",
                "--save-on=1x8",
                "--load=0.11",
                "--load-on=2x2",
                f"--save-param=source={original}",
                f"--load-param=hand_on={carried}",
            ],
            [
                "--save=torch2.13",
                "--save-on=3x1",
                "--load=torch2.13",
                "--load-on=3x1",
                f"--save-param=source={carried}",
            ],
        ]
        for hop in hops:
            shared = [f"--scenario={SCENARIO}", f"--out={work}", "--timeout=600", "--no-explain"]
            shared += [f"--{step}-param=original={original}" for step in ("save", "load")]
            status = subprocess.run([sys.executable, "-m", "compat", "run", *hop, *shared]).returncode
            if status:
                sys.exit(status)
            print(read_results(Path(work)).results[0].detail)
    print("Every tensor came through bit for bit.")


if __name__ == "__main__":
    main(*sys.argv[1:])
