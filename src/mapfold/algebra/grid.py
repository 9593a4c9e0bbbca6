"""Tiles dealt to a two-dimensional grid of ranks, cyclically in both directions."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Grid:
    rows: int
    columns: int

    @staticmethod
    def of(ranks: int) -> "Grid":
        """As near to square as the number allows, which keeps the traffic least."""
        rows = max(rows for rows in range(1, math.isqrt(ranks) + 1) if ranks % rows == 0)
        return Grid(rows, ranks // rows)

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def owner(self, row: int, column: int) -> int:
        return row % self.rows * self.columns + column % self.columns

    def place(self, rank: int) -> tuple[int, int]:
        return divmod(rank, self.columns)

    def along_row(self, row: int) -> list[int]:
        return [self.owner(row, column) for column in range(self.columns)]

    def along_column(self, column: int) -> list[int]:
        return [self.owner(row, column) for row in range(self.rows)]
