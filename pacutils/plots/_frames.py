"""What the figures of an experiment share: panels, each cell's style, and the notes around them."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pacutils.experiments.analysis.tables import describe_noise, describe_spread
from pacutils.plots.style import COLORS, method_colors

if TYPE_CHECKING:
    from pandas import DataFrame

    from pacutils.experiments import ExperimentResults

#: In inches: as wide as a phone can show with readable text.
WIDTH = 5.4
LINE_HEIGHT = 0.19
#: A longer list of missing cells is only counted under a figure.
MOST_NAMED = 8


def panels(
    heights: Sequence[float], *, columns: int = 1, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure with a row of panels for each height, in inches."""
    heights = heights or [1.0]
    figure = plt.figure(figsize=(WIDTH, sum(heights) + 0.55 * len(heights)), layout="constrained")
    # A legend of the figure itself would share its place with the notes.
    body: Any = figure.subfigures()
    grid = body.subplots(len(heights), columns, height_ratios=heights, squeeze=False, **sharing)
    return figure, list(grid.flat)


def style(cells: "DataFrame", cell: Any) -> dict[str, Any]:
    """Return the colour, line style and label that a cell has in every figure."""
    colors = method_colors(cells["arm"].unique())
    is_long = cell["schedule"] == "long" and "fixed" in set(cells["schedule"])
    return {
        "color": colors[cell["arm"]],
        "linestyle": "--" if is_long else "-",
        "label": cell["label"] + (", longer training" if is_long else ""),
    }


def setting(cells: "DataFrame", cell: Any) -> str:
    """Name what a cell shares with the others in its panel."""
    if cells["noise"].nunique() == 1 and "augmented" not in set(cells["schedule"]):
        return f"batch size {cell['batch_size']}"
    parts = [describe_noise(cell["noise"])]
    if cell["schedule"] == "augmented":
        parts.append("augmented")
    if cells["batch_size"].nunique() > 1:
        parts.append(f"batch size {cell['batch_size']}")
    return ", ".join(parts)


def by_setting(cells: "DataFrame", table: "DataFrame") -> dict[str, "DataFrame"]:
    """Split a table with a cell in each row by `setting`."""
    table = table.sort_values(["batch_size", "noise"], kind="stable")
    names = [setting(cells, row) for row in table.to_dict("records")]
    return {name: table[[each == name for each in names]] for name in dict.fromkeys(names)}


def finish(figure: Figure, results: "ExperimentResults", note: str | None = None) -> Figure:
    """Add the legend, the title, and notes on the bars and on what is missing or doubtful."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        for label, handle in zip(labels, handles, strict=True):
            entries.setdefault(label, handle)
    if entries:
        figure.subfigs[0].legend(entries.values(), entries, loc="outside lower center", ncols=2)
    cells, summary = results.cells, results.summary
    notes = [note or describe_spread(cells["seeds"].iloc[0])] if len(summary) else []
    for heading, named in (
        ("Not yet complete", cells[~cells["complete"]]),
        ("Diverged", summary[summary["diverged"].astype(bool)]),
        ("Tuned to an end of its range", summary[summary["on_edge"] != ""]),
    ):
        if len(named):
            notes.append(f"{heading}: {_list_cells(named, cells)}.")
    title = [results.title, *textwrap.wrap(results.subtitle, 56)]
    footer = textwrap.wrap(" ".join(notes), 68)
    # The data's name is the user's text, and may hold a dollar sign.
    figure.suptitle("\n".join(title), fontsize=11, parse_math=False)
    figure.supxlabel("\n".join(footer), fontsize=10, color=COLORS["grey"])
    lines = len(title) + len(footer) + 1.2 * -(-len(entries) // 2)
    figure.set_figheight(figure.get_figheight() + LINE_HEIGHT * lines)
    return figure


def _list_cells(named: "DataFrame", cells: "DataFrame") -> str:
    if len(named) == len(cells):
        return "all"
    names, whole = [], by_setting(cells, cells)
    for name, group in by_setting(cells, named).items():
        if len(group) == len(whole[name]):
            names.append(name)
        else:
            where = f" ({name})" if len(whole) > 1 else ""
            names += [style(cells, cell)["label"] + where for cell in group.to_dict("records")]
    return "; ".join(names) if len(names) <= MOST_NAMED else f"{len(named)} of {len(cells)}"
