"""The errors that end a command, each with its exit status."""


class CompatError(Exception):
    """An error whose message is all that the user needs."""

    status: int


class UsageError(CompatError):
    """Wrong usage or input."""

    status = 2


class HarnessError(CompatError):
    """A fault of this project or of the machine, which says nothing about a library."""

    status = 3
