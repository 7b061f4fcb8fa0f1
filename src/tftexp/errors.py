"""The errors that commands print as one message, without a traceback."""


class InputError(ValueError):
    """A setting, file or argument cannot be used. The message names the cause and the fix."""


class SweepError(RuntimeError):
    """A sweep or run ended without a result. The message gives the first cause."""
