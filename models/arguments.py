"""Checks of the arguments that several models share."""

from torch import fx

from unpoolx.checks import check_count
from unpoolx.errors import UserError

MAX_CLASSES = 65_536
MAX_BANDS = 1024


def check_classes(num_classes: object) -> None:
    check_count("num_classes", num_classes, MAX_CLASSES)


def check_bands(in_channels: object) -> None:
    check_count("in_channels", in_channels, MAX_BANDS)


def check_dropout(dropout: object) -> None:
    if not isinstance(dropout, int | float) or not 0 <= dropout < 1:
        raise UserError(f"dropout is the share dropped, at least 0 and below 1, not {dropout!r}.")


def wants_details(details: bool) -> bool:
    """`details`, except that a trace by torch.fx leaves them out unless told to, and says so."""
    if not isinstance(details, fx.Proxy):
        return details
    _refuse_details(details)
    return False


@fx.wrap
def _refuse_details(details: bool) -> None:
    if details:
        raise UserError('This trace has no details. Trace with concrete_args={"details": True}.')
