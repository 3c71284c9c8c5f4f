"""Lay out the chart of a rehearsal's losses. Positions are percentages, so its text keeps its size at any width."""

import itertools
import math
import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from compat.model.rehearsal import Rehearsal

# Each is drawn thinner than the one before it, so that equal curves all stay visible.
LAUNCHES = {"start": "First run", "restart": "Restart", "control": "Second restart"}
MOST_DOTS = 40  # a chart with more steps has thinner lines, and marks only the points that no line reaches
FEWEST_STEPS_SHOWN = 5  # before the save, in the close view
Losses = dict[str, dict[int, float | None]]  # by launch and step
Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    launch: str
    stretches: list[list[Point]]  # a loss that is not finite ends a stretch
    dots: list[Point]
    not_finite: list[float]


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    steps: list[tuple[float, str]]  # the ticks of each axis, with their labels
    losses: list[tuple[float, str]]
    save: float | None
    is_dense: bool


def losses_of(rehearsal: Rehearsal) -> Losses:
    found: Losses = {
        curve.launch: {step: loss if loss is not None and math.isfinite(loss) else None for step, loss in curve.points}
        for curve in rehearsal.curves
    }
    return {launch: dict(sorted(points.items())) for launch in LAUNCHES if (points := found.get(launch))}


def charts_of(rehearsal: Rehearsal) -> list[Chart]:
    """Return the chart of all steps, and before it a close view, if the steps after the save would be squeezed."""
    losses, saved_at = losses_of(rehearsal), rehearsal.saved_at
    steps = sorted(set().union(*losses.values()))
    if not steps:
        return []
    if saved_at is not None and steps[-1] > saved_at:
        shown = max(steps[-1] - saved_at, FEWEST_STEPS_SHOWN)
        if saved_at - steps[0] > 4 * shown:
            near = {
                launch: {s: loss for s, loss in each.items() if s > saved_at - shown} for launch, each in losses.items()
            }
            return [_chart("Around the save", near, saved_at), _chart("All steps", losses, saved_at)]
    return [_chart("", losses, saved_at)]


def loss_table(rehearsal: Rehearsal) -> list[list[str]]:
    """Return the headings, and then a row for each step. The last column shows what rounding hides in the others."""
    losses = losses_of(rehearsal)
    compares = "start" in losses and "restart" in losses
    rows = [["Step", *(LAUNCHES[launch] for launch in losses), *["Restart minus first run"] * compares]]
    for step in sorted(set().union(*losses.values())):
        row = [f"{step:,}", *(_number(each[step]) if step in each else "" for each in losses.values())]
        if compares:
            first, again = losses["start"].get(step), losses["restart"].get(step)
            row.append("" if first is None or again is None else "0" if first == again else f"{again - first:+.3g}")
        rows.append(row)
    return rows


def _number(loss: float | None) -> str:
    return "not finite" if loss is None else f"{loss:.7g}"


def _chart(title: str, losses: Losses, saved_at: int | None) -> Chart:
    steps = set().union(*losses.values())
    marked = steps if saved_at is None else steps | {saved_at}
    finite = [loss for each in losses.values() for loss in each.values() if loss is not None]
    across, up = _Axis.of_steps(marked), _Axis.of_losses(finite or [0])
    lines, is_dense = [], len(steps) > MOST_DOTS
    for launch, points in losses.items():
        groups = itertools.groupby(points.items(), lambda point: point[1] is None)
        stretches = [
            [(across.place(step), round(100 - up.place(loss), 3)) for step, loss in group if loss is not None]
            for is_gap, group in groups
            if not is_gap
        ]
        dots = [point for stretch in stretches if not is_dense or len(stretch) == 1 for point in stretch]
        lines.append(Line(launch, stretches, dots, [across.place(s) for s, loss in points.items() if loss is None]))
    return Chart(
        title=title,
        lines=lines,
        steps=[(across.place(tick), f"{tick:,.0f}") for tick in across.ticks(smallest=1) if tick >= 0],
        losses=[(round(100 - up.place(tick), 3), f"{tick:.6g}") for tick in (up.ticks() if finite else ())],
        save=None if saved_at is None else across.place(saved_at),
        is_dense=is_dense,
    )


@dataclass(frozen=True)
class _Axis:
    """An axis is kept as its middle and half of its length, since the whole length of a diverged run can overflow."""

    middle: float
    reach: float

    @classmethod
    def of_steps(cls, steps: Collection[int]) -> Self:
        return cls((min(steps) + max(steps)) / 2, 1.06 * max((max(steps) - min(steps)) / 2, 1))

    @classmethod
    def of_losses(cls, losses: Collection[float]) -> Self:
        """Leave a margin, and zoom in no further than the labels can tell the ticks apart."""
        low, high = min(losses) / 2, max(losses) / 2
        reach = max(high - low, abs(low + high) / 1000)
        return cls(low + high, min(1.2 * reach, sys.float_info.max) if reach > sys.float_info.min else 1)

    def place(self, value: float) -> float:
        return round(50 + 50 * ((value - self.middle) / self.reach), 3)

    def ticks(self, smallest: float = 0) -> list[float]:
        """Return up to seven round values."""
        power = 10.0 ** math.floor(math.log10(self.reach / 3))
        gap = max(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= self.reach / 3), smallest)
        first, last = self.middle / gap - self.reach / gap, self.middle / gap + self.reach / gap
        return [tick for count in range(math.ceil(first), math.floor(last) + 1) if math.isfinite(tick := count * gap)]
