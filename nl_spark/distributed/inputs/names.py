"""Finding a column by its name: as it is spelt, or else in any letter case and without padding."""

from collections.abc import Iterable, Sequence

_PADDING = " \t\r\n\xa0\ufeff"  # what files leave around a column's name


class Names:
    def __init__(self, present: Sequence[str]) -> None:
        self._exact, self._loose = _positions(present), _positions(map(_fold, present))

    def find(self, name: str) -> list[int]:
        """The positions of the columns that `name` can mean."""
        return self._exact.get(name) or self.alike(name)

    def alike(self, name: str) -> list[int]:
        return self._loose.get(_fold(name), [])


def _fold(name: str) -> str:
    return name.strip().strip(_PADDING).casefold()


def _positions(names: Iterable[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        positions.setdefault(name, []).append(position)
    return positions
