"""Install the project in a new environment outside the checkout, and run it there. `nox -s installed` calls this."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from uv import find_uv_bin

ROOT = Path(__file__).parents[1]
TRAINER = f"python {ROOT}/tests/rehearsal/trainers/jax_family/linen_msgpack.py {{dir}}"


def main(source, *options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def run(*command):
            subprocess.run(command, cwd=folder, check=True)

        package = f"git+{ROOT.as_uri()}"
        if source == "wheel":
            run(find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", "dist", ROOT)
            [package] = folder.glob("dist/*.whl")
        run(find_uv_bin(), "venv", "--quiet", "--python", sys.executable, "env")
        run(find_uv_bin(), "pip", "install", "--quiet", "--python", "env", package)
        run(folder / "env/bin/ckpt-compat", "ask", "--save", "0.6", "--load", "0.11", "--workload", "linen")
        run(
            folder / "env/bin/ckpt-compat",
            "rehearse",
            "--start",
            TRAINER,
            "--restart",
            f"{TRAINER} --resume",
            "--save",
            "0.11",
            "--load",
            "0.11",
            "--out",
            "own",
        )
        run(folder / "env/bin/ckpt-compat", "run", "--save", "0.6", "--load", "0.11", *options)
        results = json.loads((folder / "reports/local/results.json").read_text())["results"]
        assert {"case", "scenario"} <= {result["kind"] for result in results if result["verdict"] == "pass"}
        assert "Will my checkpoint load?" in (folder / "reports/local/index.html").read_text()


if __name__ == "__main__":
    main(*sys.argv[1:])
