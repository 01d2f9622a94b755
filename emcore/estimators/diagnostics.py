"""What a user should be told about a finished fit."""


class FitWarning(UserWarning):
    """The fit is usable, but something in the data or the result needs attention."""
