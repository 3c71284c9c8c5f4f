"""Ids that depend on content alone. Stored results and cached environments are found by them."""

import hashlib


def id_of(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()[:12]
