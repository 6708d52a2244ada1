"""A measured figure, and whether it meets its target."""

import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    samples: list[float]
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def median(self):
        return statistics.median(self.samples)

    @property
    def met(self):
        return (self.at_least or float("-inf")) <= self.median <= (self.at_most or float("inf"))

    def __str__(self):
        def shown(value):
            return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"

        spread = f"({shown(min(self.samples))} to {shown(max(self.samples))})"
        line = f"{self.name:<50}{shown(self.median):>8} {self.unit:<4}{spread:<22}"
        bounds = {"at least": self.at_least, "at most": self.at_most}
        if target := " and ".join(f"{name} {each:g}" for name, each in bounds.items() if each):
            line += f"target {target}: {'met' if self.met else 'MISSED'}"
        return line.rstrip()


def ratio(name, ours, theirs, **target):
    return Figure(name, [a / b for a, b in zip(ours, theirs, strict=True)], "x", **target)
