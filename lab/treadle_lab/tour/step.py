"""What a step of the tour is made of."""

from treadle_core.errors import TreadleError


class WrongResultError(TreadleError):
    """The fabric did not do what the step shows."""


class UnsuitableError(TreadleError):
    """This fabric cannot show the step, for the reason given. The tour goes on."""


def expect(holds: object, failure: str) -> None:
    """Fail the step unless `holds`."""
    if not holds:
        raise WrongResultError(failure)
