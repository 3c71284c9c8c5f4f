"""The errors that end a command, each with its exit status."""

from compat.model.secrets import redact


class CompatError(Exception):
    """An error whose message is all that the user needs."""

    status: int

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class UsageError(CompatError):
    """Wrong usage or input."""

    status = 2


class HarnessError(CompatError):
    """A fault of this project or of the machine, which says nothing about a library."""

    status = 3
