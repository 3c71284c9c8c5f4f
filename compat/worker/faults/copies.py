"""Put a job's folder back as it was."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path


def copy_job(source: Path, target: Path) -> None:
    """Unlike `shutil.copytree`, `cp` keeps hard links, through which a later save can harm an earlier one."""
    shutil.rmtree(target, ignore_errors=True)
    target.parent.mkdir(parents=True, exist_ok=True)
    done = subprocess.run(["cp", "-a", source, target], stderr=subprocess.PIPE, text=True, errors="replace")
    if done.returncode:
        raise OSError(done.stderr.strip())
