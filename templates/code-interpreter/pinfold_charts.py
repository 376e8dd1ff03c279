"""Reads a matplotlib figure's data back, as the `chart` of E2B's results."""

import re
from typing import Any

MOST_POINTS = 100_000
UNIT = re.compile(r"\s[(\[]([^()\[\]]+)[)\]]$")


def describe(figure: Any) -> dict[str, Any]:
    charts = [chart(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if len(charts) == 1:
        return charts[0]
    return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}


def chart(axes: Any) -> dict[str, Any]:
    from matplotlib.collections import PathCollection
    from matplotlib.container import BarContainer
    from matplotlib.patches import Wedge

    found: dict[str, Any] = {"type": "unknown", "elements": []}
    bars = [container for container in axes.containers if isinstance(container, BarContainer)]
    dots: list[Any] = [(it, it.get_offsets()) for it in axes.collections if isinstance(it, PathCollection)]
    # Guides such as `axhline` are not in the data's coordinates.
    lines = [(line, line.get_xydata()) for line in axes.lines if line.get_transform() == axes.transData]
    # A box plot is made of lines too, some of them without points or without a stroke.
    is_box_plot = any(line.get_label() == "_nolegend_" for line, _ in lines)
    if axes.name != "rectilinear" or sum(len(points) for _, points in dots + lines) > MOST_POINTS:
        pass
    elif wedges := [patch for patch in axes.patches if isinstance(patch, Wedge)]:
        found = {"type": "pie", "elements": [slice_of(wedge) for wedge in wedges]}
    elif bars:
        elements = [bar for place, group in enumerate(bars) for bar in bars_of(axes, group, place)]
        found = {"type": "bar", "elements": elements, **labels(axes)}
    elif dots:
        found = {"type": "scatter", **series(axes, dots)}
    elif lines and not is_box_plot:
        found = {"type": "line", **series(axes, lines)}
    return {"title": axes.get_title() or None, **found}


def slice_of(wedge: Any) -> dict[str, Any]:
    return {"label": wedge.get_label(), "angle": float(abs(wedge.theta2 - wedge.theta1)), "radius": float(wedge.r)}


def bars_of(axes: Any, group: Any, place: int) -> list[dict[str, Any]]:
    along = int(group.orientation == "horizontal")
    axis = (axes.xaxis, axes.yaxis)[along]
    ticks = list(zip(axis.get_ticklocs(), (label.get_text() for label in axis.get_ticklabels()), strict=True))

    def label(bar: Any) -> str:
        centre = bar.get_center()[along]
        if scale(axis) == "categorical" and ticks:
            return str(min(ticks, key=lambda tick: abs(tick[0] - centre))[1])
        return str(position(axis, round(centre, 10)))

    values = zip(group, group.datavalues, strict=True)
    return [{"label": label(bar), "group": name(group, place), "value": float(value)} for bar, value in values]


def series(axes: Any, artists: list[tuple[Any, Any]]) -> dict[str, Any]:
    found = labels(axes)
    for letter, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        found[f"{letter}_scale"] = scale(axis)
        found[f"{letter}_ticks"] = positions(axis, axis.get_ticklocs())
        found[f"{letter}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    found["elements"] = [
        {
            "label": name(artist, place),
            "points": list(zip(positions(axes.xaxis, points[:, 0]), positions(axes.yaxis, points[:, 1]), strict=True)),
        }
        for place, (artist, points) in enumerate(artists)
    ]
    return found


def labels(axes: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for letter, label in (("x", axes.get_xlabel()), ("y", axes.get_ylabel())):
        unit = UNIT.search(label)
        found |= {f"{letter}_label": label or None, f"{letter}_unit": unit[1] if unit else None}
    return found


def name(artist: Any, place: int) -> str:
    label = str(artist.get_label() or "_")
    return f"Group {place}" if label.startswith("_") else label


def scale(axis: Any) -> str:
    formatter = type(axis.get_major_formatter()).__name__
    if formatter in ("AutoDateFormatter", "ConciseDateFormatter", "DateFormatter", "PandasAutoDateFormatter"):
        return "datetime"
    if formatter == "StrCategoryFormatter" or type(axis.get_major_locator()).__name__ == "FixedLocator":
        return "categorical"
    return str(axis.get_scale())


def positions(axis: Any, values: Any) -> list[float | str]:
    from matplotlib.dates import num2date

    if scale(axis) == "datetime":
        return [moment.replace(tzinfo=None).isoformat() for moment in num2date(values)]
    return [float(value) for value in values]


def position(axis: Any, value: float) -> float | str:
    return positions(axis, [value])[0]
