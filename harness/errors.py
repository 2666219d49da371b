class UserError(Exception):
    """Bad input. The message is all that the user sees."""


class Broken(Exception):
    """Our tools or the set-up failed, so nothing was learnt about the driver."""


class Lost(Exception):
    """The link to the target is gone."""

    call = ""  # what was in flight, if that was not in a worker
