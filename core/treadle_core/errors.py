"""The one exception family that the commands print without a traceback."""


class TreadleError(Exception):
    """A failure that the user can act on. Its message names the cause."""


class NeedsRootError(TreadleError):
    """This can be done only as root. The message says why."""
