"""Take this machine's paths, addresses and passwords out of text that may be published."""

import re
from pathlib import Path

from compat.model.files import MATRIX, PACKAGE, cache_directory
from compat.model.secrets import redact

LIBRARY_PATH = re.compile(r"""(?<![\w.])/[^"'\n:]*?/lib(?:64)?/python3[.\d]*t?/(?:(?:site|dist)-packages/)?""")
COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
INDEX_URL = re.compile(r"https?://[^\s/)`]+(?=/(?:simple|packages|whl)\b)")


def scrub(text: str, scratch: Path | None = None, *folders: Path) -> str:
    if scratch:
        text = re.sub(rf"{re.escape(str(scratch))}(/\d+(/job)?/checkpoint)?", "<checkpoint>", text)
    text = INDEX_URL.sub("<index>", LIBRARY_PATH.sub("", redact(COLOUR_CODE.sub("", text))))
    names = {MATRIX: "matrix/", PACKAGE: "compat/", cache_directory(): "<cache>/", Path.cwd(): "", Path.home(): "~/"}
    names |= dict.fromkeys(folders, "")
    for folder in sorted(names, key=lambda folder: -len(folder.parts)):
        if len(folder.parts) > 1:
            text = re.sub(rf"(?<![\w.>]){re.escape(str(folder))}/", names[folder], text)
    return text
