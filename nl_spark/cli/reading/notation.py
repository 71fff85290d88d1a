"""The ways in which a text file writes numbers, as SQL on a column of text."""

from dataclasses import dataclass

NO_BREAK = "\u00a0\u2007\u202f"
SPACES = " " + NO_BREAK  # Spreadsheets group digits with the no-break ones.
#: How text begins that a spreadsheet would run. A sign alone is harmless.
FORMULA = r"(\s*[=@]|\s*[+-][\s\S]|[\t\r])"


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
        padding = f"[{SPACES}]*" if self.grouping else " *"  # `value` drops what groups digits.
        return f"{cell} not rlike '^{padding}({number}{padding})?$'"

    def value(self, cell: str) -> str:
        if self.grouping:
            cell = f"translate({cell}, '{self.decimal}{self.grouping}', '.')"
        return f"try_cast({cell} as double)"


PLAIN = Notation(".")
GROUPED = {".": Notation(".", "," + SPACES), ",": Notation(",", "." + SPACES)}
