"""Save safely in any format: give each step a new folder, and write a list of checksums into it last.

folder = new_folder(directory, step)     # on rank 0; then all ranks wait for each other
...                                      # all save into `folder`, and wait for each other again
seal(folder)                             # on rank 0. Only now may older steps be deleted

... = load(newest_folder(directory))     # when the job restarts
"""

import hashlib
import shutil
from pathlib import Path

SEAL = "SHA256SUMS"  # `sha256sum --check` reads it too
PARTIAL = f"{SEAL}.partial"


def folder_for(directory: Path, step: int) -> Path:
    return directory / f"step-{step}"


def new_folder(directory: Path, step: int) -> Path:
    """Make the folder of a step, after removing what a killed save of that step left."""
    folder = folder_for(directory, step)
    if folder.exists() and not (folder / SEAL).exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def seal(folder: Path) -> None:
    partial = folder / PARTIAL
    partial.write_text(checksums(folder))
    partial.rename(folder / SEAL)


def newest_folder(directory: Path, prefix: str = "step-") -> Path:
    """Return the last step that was saved to its end. Raise an error if its files have changed since."""
    sealed = [file.parent for file in directory.glob(f"{prefix}*/{SEAL}")]
    if not sealed:
        raise FileNotFoundError(f"{directory} holds no complete checkpoint")
    folder = max(sealed, key=lambda each: int(each.name.removeprefix(prefix)))
    if (folder / SEAL).read_text() != checksums(folder):
        raise ValueError(f"{folder} is damaged: its files are not those that {SEAL} lists")
    return folder


def checksums(folder: Path) -> str:
    lines = []
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path not in (folder / SEAL, folder / PARTIAL):
            digest = hashlib.sha256()
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    digest.update(block)
            lines.append(f"{digest.hexdigest()}  {path.relative_to(folder)}\n")
    return "".join(lines)
