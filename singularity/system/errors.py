"""The one error that is shown to the operator instead of a traceback."""


class UserError(Exception):
    """Something the operator can mend. The message is one line: the cause, then the cure."""
