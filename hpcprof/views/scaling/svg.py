"""The scaling plot as SVG, for papers and slides. Plotly would need a browser to write one."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from html import escape

from hpcprof.views.aligned import format_figure, shorten
from hpcprof.views.scaling.panels import Curve, Panel, log_ticks, tick_label

_PLOT_WIDTH, _PLOT_HEIGHT = 280, 240
_LEFT, _RIGHT, _ABOVE, _BELOW = 62, 18, 58, 52  # around each panel's frame
_PANEL_WIDTH = _LEFT + _PLOT_WIDTH + _RIGHT
_LEGEND_WIDTH, _LEGEND_STEP = 250, 18
_INSET = 12  # keeps markers off the frame
_DASHED = 'stroke-dasharray="5 4"'
_MARKER_PATHS = {
    "circle": "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "square": "m-3.5-3.5h7v7h-7z",
    "diamond": "m0-5l5 5l-5 5l-5-5z",
    "triangle-up": "m0-5l5 8.5h-10z",
}

Scale = Callable[[float], float]


def render(models: Mapping[str, list[Panel]]) -> str:
    parts, top = [], 0
    for model, panels in models.items():
        curves = {curve.name: curve for panel in panels for curve in panel.curves}
        parts.append(_text(12, top + 24, shorten(model, 80), 'font-size="16" font-weight="bold"'))
        for i, panel in enumerate(panels):
            parts.append(_moved(i * _PANEL_WIDTH + _LEFT, top + _ABOVE, _panel(panel)))
        parts.append(_moved(len(panels) * _PANEL_WIDTH, top + _ABOVE, _legend(curves.values())))
        top += _ABOVE + max(_PLOT_HEIGHT + _BELOW, (len(curves) + 2) * _LEGEND_STEP)
    width = max(map(len, models.values())) * _PANEL_WIDTH + _LEGEND_WIDTH
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" '
        f'viewBox="0 0 {width} {top}" font-family="Helvetica, Arial, sans-serif" font-size="12">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _panel(panel: Panel) -> Iterator[str]:
    ranks, values = zip(*panel.drawn, strict=True)
    x = _scale(math.log, min(ranks), max(ranks), _INSET, _PLOT_WIDTH - _INSET)
    if panel.unit == "%":
        ticks = _linear_ticks(max(100, *values))
        y = _scale(float, 0, max(100, *values), _PLOT_HEIGHT, _INSET)
    else:
        ticks = log_ticks(min(values), max(values))
        ends = [*values, *ticks]
        y = _scale(math.log, min(ends), max(ends), _PLOT_HEIGHT - _INSET, _INSET)

    middle = 'text-anchor="middle"'
    for count in panel.rank_ticks:
        yield _line([(x(count), 0), (x(count), _PLOT_HEIGHT)], "#e6e6e6")
        yield _text(x(count), _PLOT_HEIGHT + 16, str(count), middle)
    for tick in ticks:
        yield _line([(0, y(tick)), (_PLOT_WIDTH, y(tick))], "#e6e6e6")
        yield _text(-6, y(tick) + 4, tick_label(tick), 'text-anchor="end"')
    yield f'<rect width="{_PLOT_WIDTH}" height="{_PLOT_HEIGHT}" fill="none" stroke="#888"/>'
    yield _text(_PLOT_WIDTH / 2, -10, panel.title, f'{middle} font-size="13"')
    yield _text(_PLOT_WIDTH / 2, _PLOT_HEIGHT + 34, "ranks", middle)
    yield _text(-_PLOT_HEIGHT / 2, -44, panel.unit, f'{middle} transform="rotate(-90)"')

    for curve in panel.curves:
        if curve.ideal:
            colour = "#777" if panel.unit == "%" else curve.colour
            yield _line([(x(count), y(value)) for count, value in curve.ideal], colour, _DASHED)
        line = [(x(point.ranks), y(point.value)) for point in curve.line]
        yield _line(line, curve.colour, 'stroke-width="2"')
        for point in curve.points:
            figure = f"{format_figure(point.value)} {panel.unit} on {point.ranks} ranks"
            yield _marker(x(point.ranks), y(point.value), curve, f"{figure}: {point.note}")


def _legend(curves: Iterable[Curve]) -> Iterator[str]:
    y = 8
    for curve in curves:
        yield _line([(0, y), (24, y)], curve.colour, 'stroke-width="2"')
        yield _marker(12, y, curve, curve.name)
        yield _text(30, y + 4, shorten(curve.name, 32))
        y += _LEGEND_STEP
    yield _line([(0, y), (24, y)], "#777", _DASHED)
    yield _text(30, y + 4, "ideal")


def _scale(warp: Scale, low: float, high: float, start: float, stop: float) -> Scale:
    span = warp(high) - warp(low)
    return lambda value: (
        start + (stop - start) * ((warp(value) - warp(low)) / span if span else 0.5)
    )


def _linear_ticks(high: float) -> list[float]:
    power = 10.0 ** math.floor(math.log10(high / 7))
    step = next(power * digit for digit in (1, 2, 5, 10) if high / (power * digit) <= 7)
    return [step * i for i in range(int(high / step) + 1)]


def _moved(x: int, y: int, parts: Iterable[str]) -> str:
    return "\n".join([f'<g transform="translate({x} {y})">', *parts, "</g>"])


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(text)}</text>'


def _line(points: list[tuple[float, float]], colour: str, attributes: str = "") -> str:
    through = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{through}" fill="none" stroke="{colour}" {attributes}/>'


def _marker(x: float, y: float, curve: Curve, title: str) -> str:
    path = f"M{x:.1f} {y:.1f}{_MARKER_PATHS[curve.marker]}"
    return f'<path d="{path}" fill="{curve.colour}"><title>{escape(title)}</title></path>'
