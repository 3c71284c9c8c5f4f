"""One JSON message per line over a socket. Standard output cannot carry them, because gloo prints to it."""

from __future__ import annotations

import json
import socket
from typing import Any

from .messages import Message

CAUSED_BY = " <- "  # between an error and its cause


def send(channel: socket.socket, message: Message, descriptors: list[int] | None = None) -> None:
    data = json.dumps(message, separators=(",", ":")).encode() + b"\n"
    if descriptors:
        data = data[socket.send_fds(channel, [data], descriptors) :]
    if data:
        channel.sendall(data)


def receive(channel: socket.socket, descriptors: list[int] | None = None) -> Any:
    """The next message, or None when the peer is gone. Both sides take turns, so no second one can be waiting."""
    chunks = [b""]
    while not chunks[-1].endswith(b"\n"):
        try:
            chunk, passed, _, _ = socket.recv_fds(channel, 1 << 16, 128)
        except ConnectionError:
            return None
        if not chunk:
            return None
        chunks.append(chunk)
        if descriptors is not None:
            descriptors += passed
    return json.loads(b"".join(chunks))


def storable(text: str) -> str:
    """File names can hold lone surrogates, which no file of ours could store."""
    return text.encode("utf-8", "backslashreplace").decode()


def shortened(error: str, limit: int) -> str:
    """About `limit` characters of an error. Each of its causes is kept, and so is the end of each, which says most."""
    if len(error) <= limit:
        return error
    links = error.split(CAUSED_BY)
    half = max(limit // len(links) // 2, 60)
    return CAUSED_BY.join(link if len(link) <= 2 * half else f"{link[:half]} ... {link[-half:]}" for link in links)
