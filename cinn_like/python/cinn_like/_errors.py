"""The exceptions: one for each status of the C API."""


class Error(Exception):
    """Any failure of cinn_like."""


class InvalidArgumentError(Error, ValueError):
    """A bad model, file, option or tensor, or an index out of range in a run."""


class NotFoundError(Error, FileNotFoundError):
    """A file or a library is missing."""


class UnavailableError(Error):
    """There is no GPU, or no driver."""


class UnsupportedError(Error):
    """The request is sound, but this version, device or state cannot serve it."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device is out of memory."""
