"""Tables for the terminal and for Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass


def format_time(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds:.2f} s"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}"


def format_line(cells: Sequence[str], widths: Sequence[int], text_columns: int = 1) -> str:
    return "  ".join(
        cell.ljust(width) if column < text_columns else cell.rjust(width)
        for column, (cell, width) in enumerate(zip(cells, widths, strict=True))
    ).rstrip()


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # these come first and are aligned left, the figures right

    def __str__(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join(format_line(line, widths, self.text_columns) for line in lines)

    def markdown(self) -> str:
        rule = ["---" if i < self.text_columns else "--:" for i in range(len(self.header))]
        return "\n".join(f"| {' | '.join(line)} |" for line in (self.header, rule, *self.rows))
