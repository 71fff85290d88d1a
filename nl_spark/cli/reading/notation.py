"""The ways in which a text file writes numbers, as SQL on a column of text."""

from dataclasses import dataclass

SPACES = " \u00a0\u202f"  # Spreadsheets group digits with the no-break ones.


@dataclass(frozen=True)
class Notation:
    decimal: str
    grouping: str = ""  # The characters that may stand between thousands.

    def violated(self, cell: str) -> str:
        """Stricter than a cast, which takes 12d and 5f for numbers. An empty cell is fine."""
        whole, mark = "[0-9]+", f"[{self.decimal}]"
        if self.grouping:
            whole = f"([0-9]+|[1-9][0-9]{{0,2}}([{self.grouping}][0-9]{{3}})+)"
        number = f"[+-]?({whole}({mark}[0-9]*)?|{mark}[0-9]+)([eE][+-]?[0-9]+)?"
        return f"{cell} not rlike '^( *{number} *)?$'"

    def value(self, cell: str) -> str:
        if self.grouping:
            cell = f"translate({cell}, '{self.decimal}{self.grouping}', '.')"
        return f"try_cast({cell} as double)"


PLAIN = Notation(".")
GROUPED = {".": Notation(".", "," + SPACES), ",": Notation(",", "." + SPACES)}
