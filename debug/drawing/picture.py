"""`Picture`: a scene as SVG."""

from __future__ import annotations

import importlib
import math
import os
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from gradmaker.debug.drawing.boxes import Box, Item, Scene, Style, shortened
from gradmaker.debug.drawing.layout import LETTER, LINE, MIDDLE, PADDING, Frame, Layout, Point, text_width

_INK, _FAINT, _PAPER, _FORWARD, _BACKWARD = "#1c2330", "#566073", "#fcfcfd", "#2f62b3", "#b8500f"
_CODE = "#833806"
_COLOURS: dict[Style, tuple[str, str]] = {
    "op": ("#e4eefc", _FORWARD),
    "input": ("#ffffff", _FORWARD),
    "constant": ("#f1f2f4", "#8a93a3"),
    "maker": ("#fdecdc", _BACKWARD),
    "gradient": ("#ffffff", _BACKWARD),
}
_MARGIN, _TOP, _LONGEST = 18, 50, 48


def _legible(text: str) -> str:
    """`text` with escapes for what cannot be seen, which includes all that XML forbids."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _fitted(box: Box) -> Box:
    def fit(text: str) -> str:
        return shortened(_legible(text), _LONGEST)

    title = shortened(_legible(box.title), _LONGEST if box.style in ("op", "maker") else 30)
    return Box(box.style, title, *(list(map(fit, texts)) for texts in (box.notes, box.lines, box.code)))


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", /, **attributes: object
) -> ElementTree.Element:
    """A new element. Styles are attributes, since a style sheet or an id would reach the whole notebook."""
    values = {k.replace("_", "-"): f"{v:g}" if type(v) is float else str(v) for k, v in attributes.items()}
    element = ElementTree.SubElement(parent, tag, values)
    element.text = text
    return element


def _towards(start: Point, end: Point, distance: float) -> Point:
    part = min(distance / (math.dist(start, end) or 1), 0.5)
    return start[0] + (end[0] - start[0]) * part, start[1] + (end[1] - start[1]) * part


def _pairs(*points: Point) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _draw_arrow(svg: ElementTree.Element, points: Sequence[Point], colour: str) -> None:
    """A line with round corners, and a head at its end."""
    (x, y), (x0, y0) = points[-1], points[-2]
    length = math.dist((x, y), (x0, y0))
    dx, dy = (x - x0) / length, (y - y0) / length
    base = x - 8 * dx, y - 8 * dy
    way = f"M{_pairs(points[0])}"
    for before, corner, after in zip(points, points[1:], points[2:]):
        way += f" L{_pairs(_towards(corner, before, 7))} Q{_pairs(corner, _towards(corner, after, 7))}"
    _add(svg, "path", d=f"{way} L{_pairs(base)}", fill="none", stroke=colour, stroke_width=1.4)
    corners = [(base[0] + side * dy, base[1] - side * dx) for side in (-4, 4)]
    _add(svg, "polygon", points=_pairs((x, y), *corners), fill=colour)


def _draw_box(svg: ElementTree.Element, box: Box, whole: Box, left: float, frame: Frame) -> None:
    group, (fill, stroke) = _add(svg, "g"), _COLOURS[box.style]
    _add(group, "title", "\n".join(map(_legible, whole.texts)))
    size = {"width": frame.outer - frame.inner, "height": frame.bottom - frame.top}
    radius = 4 if box.style in ("op", "maker") else 12
    _add(group, "rect", x=left, y=_TOP + frame.top, **size, rx=radius, fill=fill, stroke=stroke)
    texts = box.texts
    for i, text in enumerate(texts):
        y = _TOP + frame.level + LINE * (i - (len(texts) - 1) / 2) + 4
        colour = _FAINT if 0 < i <= len(box.notes) else _CODE if i >= len(texts) - len(box.code) else _INK
        text = re.sub(r"(?<![^ ]) ", "\N{NO-BREAK SPACE}", text)  # SVG drops spaces that line up columns
        _add(group, "text", text, x=left + PADDING, y=y, fill=colour, font_weight="normal" if i else "bold")


def _svg(scene: Scene) -> str:
    whole: dict[Item, Item] = {}  # for each item as it is shown, the one with all its text
    shown: dict[Item, Item] = {}
    for item in scene.items:
        inputs, flows = [shown[x] for x in item.inputs], [shown[x] for x in item.flows]
        shown[item] = Item(_fitted(item.forward), item.backward and _fitted(item.backward), inputs, flows)
        whole[shown[item]] = item
    left, right = Layout(list(whole), False), Layout(list(whole), True)
    headings = "forward ↓", "↑ " + shortened(_legible(scene.heading), _LONGEST)
    middle = _MARGIN + max(left.width, MIDDLE + text_width(headings[0]))
    width = math.ceil(middle + max(right.width, MIDDLE + text_width(headings[1])) + _MARGIN)
    letters = int((width - 2 * _MARGIN) / LETTER)
    captions = [line for caption in scene.captions for line in textwrap.wrap(_legible(caption), letters)]
    bottom = _TOP + max(left.height, 0) + _MARGIN
    height = math.ceil(bottom + (LINE * len(captions) + 10 if captions else 0))

    svg = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    svg.attrib |= {"width": str(width), "height": str(height), "font-size": "12"}
    svg.attrib |= {"font-family": "DejaVu Sans Mono, Menlo, Consolas, monospace"}
    svg.attrib |= {"style": "max-width: 100%"}
    # Paper of its own makes it legible on any background.
    _add(svg, "rect", x=0.5, y=0.5, width=width - 1, height=height - 1, rx=8, fill=_PAPER, stroke="#d5d9e0")
    _add(
        svg,
        "text",
        headings[0],
        x=middle - MIDDLE,
        y=30,
        fill=_FORWARD,
        font_weight="bold",
        text_anchor="end",
    )
    _add(svg, "text", headings[1], x=middle + MIDDLE, y=30, fill=_BACKWARD, font_weight="bold")
    for arrow in left.arrows:
        _draw_arrow(svg, [(middle - x, _TOP + y) for x, y in arrow.points], _FORWARD)
    for arrow in right.arrows:
        if arrow.source in arrow.user.flows:
            _draw_arrow(svg, [(middle + x, _TOP + y) for x, y in reversed(arrow.points)], _BACKWARD)
    for item, original in whole.items():
        frame = left.frames[item]
        _draw_box(svg, item.forward, original.forward, middle - frame.outer, frame)
        if item.backward and original.backward:
            frame = right.frames[item]
            _draw_box(svg, item.backward, original.backward, middle + frame.inner, frame)
            if frame.inner == MIDDLE:
                ends = {"x1": middle - MIDDLE, "x2": middle + MIDDLE}
                y = _TOP + frame.level
                _add(svg, "line", **ends, y1=y, y2=y, stroke=_FAINT, stroke_dasharray="2 3")
    for i, caption in enumerate(captions):
        _add(svg, "text", caption, x=_MARGIN, y=bottom + 8 + LINE * i, fill=_FAINT)
    ElementTree.indent(svg, "")
    return ElementTree.tostring(svg, "unicode") + "\n"


class Picture:
    """What `gm.debug.graph` gives. It shows itself in a notebook, and `svg` is its text."""

    def __init__(self, scene: Scene) -> None:
        self.svg = _svg(scene)
        self._ops = sum(not item.is_input for item in scene.items)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to an `.svg` file or, if CairoSVG is installed, to a `.png` or a `.pdf`."""
        path, data = Path(path), self.svg.encode()
        kind = path.suffix.lower()[1:]
        if kind not in ("svg", "png", "pdf"):
            raise ValueError(f"a picture is saved as .svg, .png or .pdf, and the path is {str(path)!r}")
        if kind != "svg":
            try:
                convert = getattr(importlib.import_module("cairosvg"), f"svg2{kind}")
            except (ImportError, OSError) as error:  # OSError: there is no Cairo library
                raise ImportError(
                    f"a .{kind} needs Cairo and `pip install cairosvg`; an .svg does not"
                ) from error
            data = convert(data, scale=2 if kind == "png" else 1)
        path.write_bytes(data)

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"<Picture of {self._ops} op(s); show it in a notebook, or call .save('graph.svg')>"
