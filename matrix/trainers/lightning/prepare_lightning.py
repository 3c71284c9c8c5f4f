"""Write the text of Lightning's demo transformer, which downloads nothing if the file is there."""

from pathlib import Path

from corpus import sentences

Path("data").mkdir()
Path("data/wikitext-2.txt").write_text("\n".join(sentences(256)))
