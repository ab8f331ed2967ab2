"""How a request can fail. Apart from `http`, so that catching these does not import `requests`."""


class ServiceError(Exception):
    """An outside service failed. The message names its host and never the path, which may be secret."""


class Unreachable(ServiceError):
    """No connection was made, so the request had no effect."""


class NoAnswer(ServiceError):
    """The request may have arrived, but no whole answer did."""


class BadAnswer(ServiceError):
    """The service answered with something other than its protocol allows."""
