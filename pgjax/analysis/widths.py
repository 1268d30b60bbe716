"""The widths that figures and tables are made for."""

from pgjax.core import checks
from pgjax.core.errors import InputError, lookup

# Those of LaTeX's two-column article, which is narrower than the conferences' styles.
_INCHES = {"column": 3.17, "page": 6.45}


def inches(width: str | float) -> float:
    """The width of a "column" or of a "page", or else a number of inches."""
    if isinstance(width, str) and checks.number_in(width) is None:
        return _INCHES[lookup("width", width, _INCHES)]
    if not 2 <= (number := float(checks.positive("width", width))) <= 30:
        raise InputError(f"width is in inches, from 2 to 30, not {number:g}")
    return number
