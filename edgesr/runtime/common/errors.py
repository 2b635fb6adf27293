"""The one exception that users are meant to see."""


class EdgesrError(Exception):
    """Bad input or a missing dependency. The message names the cause and the fix."""
