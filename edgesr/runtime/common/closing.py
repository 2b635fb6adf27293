"""The `with` statement for anything that has `close`."""

from typing import TypeVar

_Self = TypeVar("_Self")


class Closing:
    def close(self) -> None:
        """Finish and release everything."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
