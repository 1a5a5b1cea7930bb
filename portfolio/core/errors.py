"""Errors whose message is shown to users without a traceback."""


class InputError(Exception):
    """Bad input. The message is one line that names the location, the cause and the fix."""
