"""The exceptions and the warning that reach users."""


class Error(Exception):
    """Base of pyunwind's errors. The message is one line, fit to show to a user."""


class FormatError(Error):
    """A recording, binary or table is not in the format it should have, or is past a stated limit."""


class BackendError(Error):
    """A backend that was asked for by name cannot be loaded."""


class RecordingWarning(UserWarning):
    """The recording was read, but something in it is lost or does not match this machine's files."""
