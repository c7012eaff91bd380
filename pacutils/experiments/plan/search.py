"""Tuning several settings together, on a grid that grows until the winner is inside it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Axis:
    """A setting's values: ``start`` times the powers of ``factor``, to three digits."""

    setting: str
    start: float
    factor: float
    #: The steps from its start beyond which the grid does not grow.
    ends: tuple[int, int] = (-6, 6)
    #: The values go with this power of the learning rate, to follow a ridge in the accuracy.
    rate_power: float = 0.0


@dataclass(frozen=True)
class Form:
    """One form of a method: its fixed settings, and those that are tuned, in that order."""

    label: str
    axes: tuple[Axis, ...]
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Point:
    """A form, at a number of steps from the start of each of its axes."""

    form: Form
    steps: tuple[int, ...]

    @property
    def values(self) -> dict[str, Any]:
        """The run settings at this point."""
        axes = self.form.axes
        moved = {a.setting: a.factor**step for a, step in zip(axes, self.steps, strict=True)}
        values = dict(self.form.options)
        for axis in axes:
            ridge = moved.get("learning_rate", 1) ** axis.rate_power
            value = axis.start * moved[axis.setting] * ridge
            values[axis.setting] = (
                round(value) if axis.setting == "epochs" else float(f"{value:.3g}")
            )
        return values

    @property
    def on_edge(self) -> tuple[str, ...]:
        """The settings along which the grid may not grow past this point."""
        pairs = zip(self.form.axes, self.steps, strict=True)
        return tuple(axis.setting for axis, step in pairs if step in axis.ends)

    def line(self, index: int) -> list["Point"]:
        """Return every point that differs from this one on that axis at most, in order."""
        before, after = self.steps[:index], self.steps[index + 1 :]
        first, last = self.form.axes[index].ends
        return [replace(self, steps=(*before, step, *after)) for step in range(first, last + 1)]

    def neighbours(self, index: int) -> list["Point"]:
        """Return the points one step away on that axis."""
        return [
            each for each in self.line(index) if abs(each.steps[index] - self.steps[index]) == 1
        ]


def climb(forms: tuple[Form, ...], score: Callable[[list[Point]], list[float]]) -> Point:
    """Return a point that no neighbour beats, nor any other point that was tried.

    Each form is tried at its start. From the best of them, the search tries both neighbours on the
    first axis, moves while one is better, and does the same on the next axis. After any move it
    begins again with the first. ``score`` gets each point once, in groups that can run side by
    side. A tie goes to the point that was tried first.
    """
    points = [Point(form, (0,) * len(form.axes)) for form in forms]
    if len(forms) == 1:
        # These are tried whatever the start scores, so no worker need wait for it.
        points += points[0].neighbours(0)
    scores = score(list(points))
    while True:
        best = points[scores.index(max(scores))]
        for index in range(len(best.form.axes)):
            if untried := [each for each in best.neighbours(index) if each not in points]:
                break
        else:
            return best
        scores += score(untried)
        points += untried
