"""These errors end a command, each with its exit status."""

from compat.model.secrets import redact


class CompatError(Exception):
    """The message of this error is all that the user needs."""

    status: int

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class UsageError(CompatError):
    """The usage or the input is wrong."""

    status = 2


class HarnessError(CompatError):
    """This project or the machine has failed, which says nothing about a library."""

    status = 3
