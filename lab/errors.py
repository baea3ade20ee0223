"""The one error that the command line shows as a plain message, without a traceback."""


class LabError(RuntimeError):
    """The lab cannot go on. The message names the cause and, where there is one, the fix."""
