"""The ways a case ends early. Any other exception is a bug in the program, and reads `broken`."""


class Skip(Exception):
    """The case cannot run here; the message says what is missing."""


class Wrong(Exception):
    """The driver returned success and broke a promise."""


class CallFailed(Exception):
    """A driver call returned an error, or is missing from the library."""


class NotSetUp(Exception):
    """The target cannot be tested as it is configured. The driver is not to blame."""
