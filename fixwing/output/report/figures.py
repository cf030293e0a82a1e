"""Draws the report's plots as inline SVG. Margins are fixed, since a layout engine would draw everything twice."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from fixwing.families.base import Plot
from fixwing.output.report.traces import Channel, Traces
from fixwing.output.wording import number, shortened
from fixwing_codegen.arrays import Floats
from fixwing_trainer import circle

_INK = "#1c2733"
_GREY = "#98a3af"
_PALE = "#ccd3da"
_GRID = "#e6eaee"
_BLUE = "#1565c0"
_ORANGE = "#ef9b28"
_OTHERS = (_BLUE, _ORANGE, "#1b9e77", "#b04a9c", "#d1495b", "#5f6b78")
_GIVEN = ("measured", "signal")  # series that are the data, and no one's prediction
_RING = {"markersize": 12, "fillstyle": "none", "color": _INK}
_ENVELOPE_COLUMNS = 300
_MOST_NAMED_CLASSES = 12
_FULL_WIDTH, _HALF_WIDTH = 11.2, 5.4  # inches

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # users' dollar signs are not TeX
    "svg.fonttype": "none",
    "svg.hashsalt": "fixwing",  # or ids would be random
    "font.size": 9,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": _GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.xmargin": 0.01,
    "axes.formatter.limits": (-5, 7),
    "axes.formatter.useoffset": False,
    "grid.color": _GRID,
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "lines.linewidth": 1.3,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}


@contextmanager
def house_style() -> Iterator[None]:
    """In place of the user's own matplotlibrc, which is put back afterwards."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # the browser draws the text
        yield


def draw_channel(whole: Channel, traces: Traces) -> Markup:
    """The envelope of all rows, if they are many. Then the worst stretch, and what is left between each pair on it."""
    stretch = whole.worst_stretch(traces.stretch or len(whole.floats))
    channel, width = whole.rows(stretch), _FULL_WIDTH if len(traces.channels) == 1 else _HALF_WIDTH
    floats, integers, measured, labels = channel.floats, channel.integers, channel.measured, channel.signal.labels
    x = np.arange(stretch.start, stretch.stop, dtype=np.float64) * traces.step
    residuals = {"measured": measured, "float": floats} if measured is not None else {"float": floats}
    height = 2.1 + 0.75 * len(residuals)
    figure = Figure((width, height))
    left = (1.25 if labels else 0.95) / width
    margins = {"left": left, "right": 0.99, "top": 1 - 0.3 / height, "bottom": 0.42 / height, "hspace": 0.22}
    top, *lower = figure.subplots(1 + len(residuals), height_ratios=[2.3] + [1] * len(residuals), gridspec_kw=margins)
    drawn = "steps-mid" if labels else "default"
    ends = channel.signal.wraps
    lines = {}
    if measured is not None:
        lines["measured"] = top.plot(*_line(x, measured, ends), color=_PALE, lw=4.5, ds=drawn)[0]
    lines["integer code"] = top.plot(*_line(x, integers, ends), color=_BLUE, lw=1.6, ds=drawn)[0]
    lines["float model"] = top.plot(*_line(x, floats, ends), color=_ORANGE, lw=1.7, dashes=(2, 4), ds=drawn)[0]
    top.yaxis.set_major_locator(MaxNLocator(4, integer=bool(labels)))
    if 0 < len(labels) <= _MOST_NAMED_CLASSES:
        top.set_yticks(range(len(labels)), [shortened(label, 16) for label in labels])
    unit = "" if labels else shortened(channel.signal.unit, 14)
    top.set_ylabel(unit)
    for axes, (name, other) in zip(lower, residuals.items(), strict=True):
        axes.plot(x, channel.residual(other), color=_INK if name == "measured" else _BLUE, lw=0.9, ds=drawn)
        axes.set_ylabel(f"against\n{name}" if labels else f"integer \N{MINUS SIGN}\n{name}", size=8)
        if labels:
            axes.set_ylim(-0.15, 1.15)
            axes.set_yticks([0, 1], ["same", "differs"])
        else:
            axes.yaxis.set_major_locator(MaxNLocator(3))
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
    for axes in (top, *lower):
        axes.yaxis.set_label_coords((0.3 / width - left) / (0.99 - left), 0.5)
        axes.set_xlim(x[0], max(x[-1], x[0] + traces.step))
        axes.tick_params(labelbottom=axes is lower[-1])
    is_part = len(x) < len(whole.floats)
    lower[-1].set_xlabel(f"{traces.axis}: the stretch with the largest RMS error" if is_part else traces.axis)
    _legend(figure, lines, len(lines), left)
    return (_draw_envelope(whole, traces, stretch, width, left) if is_part else Markup()) + _svg(figure)


def _draw_envelope(channel: Channel, traces: Traces, stretch: slice, width: float, left: float) -> Markup:
    """The least and the most in each column of the plot, so that no row can hide."""
    count, height = len(channel.floats), 2.2
    starts = np.unique(np.linspace(0, count, _ENVELOPE_COLUMNS, endpoint=False).astype(int))
    figure = Figure((width, height))
    margins = {"left": left, "right": 0.99, "top": 1 - 0.1 / height, "bottom": 0.42 / height, "hspace": 0.22}
    top, lower = figure.subplots(2, height_ratios=[1.6, 1], gridspec_kw=margins)
    bands = [(top, channel.measured, _PALE, 4.0), (top, channel.integers, _BLUE, 0.8), (lower, channel.miss, _INK, 0.5)]
    for axes, values, colour, edge in bands:
        if values is not None:
            ends = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
            axes.fill_between(starts * traces.step, *ends, color=colour, lw=edge)
    against = "float" if channel.measured is None else "measured"
    top.set_ylabel("class" if channel.signal.labels else shortened(channel.signal.unit, 14))
    lower.set_ylabel("differs" if channel.signal.labels else f"integer \N{MINUS SIGN}\n{against}", size=8)
    for axes in (top, lower):
        axes.axvspan(stretch.start * traces.step, stretch.stop * traces.step, color=_ORANGE, alpha=0.3, zorder=0)
        axes.yaxis.set_major_locator(MaxNLocator(3, integer=bool(channel.signal.labels)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value, 6)))
        axes.yaxis.set_label_coords((0.3 / width - left) / (0.99 - left), 0.5)
        axes.set_xlim(0, count * traces.step)
    top.tick_params(labelbottom=False)
    lower.set_xlabel(f"{traces.axis}: the envelope of all rows, with the stretch below shaded")
    return _svg(figure)


def _line(x: Floats, y: Floats, ends: circle.Ends | None) -> tuple[Floats, Floats]:
    """Broken where an angle wraps, so that it does not cross the plot."""
    wraps = np.flatnonzero(np.abs(np.diff(y)) > (circle.turn_of(ends) / 2 if ends else np.inf)) + 1
    return np.insert(x, wraps, np.nan), np.insert(y, wraps, np.nan)


def draw_plot(plot: Plot) -> Markup:
    figure = Figure((_HALF_WIDTH, 3.5))
    solid = len(plot.axes) == 3
    axes: Any
    if solid:
        axes = figure.add_axes((0, 0.11, 0.95, 0.9), projection="3d")
    else:
        axes = figure.add_axes((0.14, 0.13, 0.84, 0.74))
    colours = cycle(_OTHERS)
    lines: dict[str, Any] = {}
    for name, series in plot.series.items():
        values = [np.asarray(along, float) for along in series]
        if plot.kind in ("log-y", "points"):
            values[1] = np.where(values[1] > 0, values[1], np.nan)
        style = {"color": _PALE, "lw": 3.5} if name in _GIVEN else {"color": next(colours)}
        marks: dict[str, Any] = {"marker": "o" if len(values[0]) < 12 else None, "markersize": 3}
        if plot.kind == "points":
            marks = {"marker": "o", "markersize": 5, "ls": "none"} | (
                _RING if len(lines) + 1 == len(plot.series) else {}
            )
        lines[name] = axes.plot(*values, **style | marks)[0]
    for axis, label in zip("xyz", plot.axes, strict=False):
        axes.set(**{f"{axis}label": shortened(label, 20 if solid else 44)})
    if plot.has_log_x:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))
        axes.xaxis.set_minor_locator(NullLocator())
    if plot.kind == "points":
        axes.margins(0.06)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    if plot.kind in ("log-y", "points") and any(np.isfinite(line.get_ydata()).any() for line in lines.values()):
        _log_scale(axes)
    elif solid:
        _one_scale(axes)
    elif plot.kind == "path":
        axes.set_aspect("equal", "datalim")
    _legend(figure, lines, 3 if sum(map(len, lines)) < 54 or len(lines) > 4 else 2, 0.02)
    return _svg(figure)


def _log_scale(axes: Axes) -> None:
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 30 * low:  # too short for powers of ten alone
        axes.yaxis.set_major_locator(MaxNLocator(5))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: number(value)))  # the default writes TeX
    axes.yaxis.set_minor_locator(NullLocator())


def _one_scale(axes: Any) -> None:
    """A short axis is lengthened, not stretched, so that level flight still has room for its ticks."""
    limits: Floats = np.array([axes.get_xlim(), axes.get_ylim(), axes.get_zlim()])
    lengths = np.maximum(np.ptp(limits, axis=1), 0.5 * np.ptp(limits, axis=1).max())
    for name, middle, length in zip("xyz", limits.mean(axis=1), lengths, strict=True):
        axes.set(**{f"{name}lim": (middle - length / 2, middle + length / 2)})
        axis = getattr(axes, f"{name}axis")
        axis.set_major_locator(MaxNLocator(3))
        axis.set_pane_color("#f8fafb")
        axis.labelpad = 12
    axes.set_box_aspect(lengths)


def _legend(figure: Figure, lines: dict[str, Line2D], columns: int, left: float) -> None:
    names = [shortened(name, 36) for name in lines]
    figure.legend(lines.values(), names, ncols=columns, loc="upper left", bbox_to_anchor=(left, 1), borderaxespad=0)


def _svg(figure: Figure) -> Markup:
    """Matplotlib has escaped the text. What would clash within one page, or names a web address, is left out."""
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")), transparent=True)
    width, height = figure.get_size_inches() * 72
    body = file.getvalue().partition("</defs>")[2]  # the first holds a style sheet for every element on the page
    body = re.sub(r'<g id="[^"]*"', "<g", re.sub(r"\n\s*", "", body))
    body = re.sub(r'<path d="[^"]*"', lambda path: re.sub(r"(\.\d\d)\d+", r"\1", path[0]), body)
    return Markup(f'<svg viewBox="0 0 {width:g} {height:g}" role="img">{body}')
