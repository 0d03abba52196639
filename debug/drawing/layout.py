"""Places boxes in rows, in the order of the calls, and routes arrows round them.

The two sides of a picture mirror each other, so one layout serves both. From the middle outwards there are:
a column of ops, lanes for the arrows that skip rows, and the inputs that only one op uses.
"""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gradmaker.debug.drawing.boxes import Box, Item

LETTER, LINE, PADDING = 7.25, 16, 9  # for a monospaced font of 12 pixels
MIDDLE, LANE, PORT, ROW_GAP, INPUT_GAP = 20, 14, 13, 26, 8

Point = tuple[float, float]
"""How far it is from the middle of the picture, and from the top."""


class Frame(NamedTuple):
    """Where a box is. Its inner edge is the one nearer to the middle."""

    inner: float
    outer: float
    top: float
    bottom: float

    @property
    def level(self) -> float:
        return (self.top + self.bottom) / 2


class Arrow(NamedTuple):
    """The way from a value to an op that uses it. A gradient goes the same way back."""

    source: Item
    user: Item
    points: list[Point]


def text_width(text: str) -> float:
    return LETTER * sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def _texts(box: Box | None) -> list[str]:
    return [] if box is None else box.texts


def _height(item: Item) -> float:
    return LINE * max(len(_texts(item.forward)), len(_texts(item.backward))) + 12


def _lanes(spans: dict[Item, tuple[int, int]]) -> dict[Item, int]:
    """A lane for each span of rows. Short spans lie inside long ones, so that few lines cross."""
    taken: list[set[int]] = [set() for _ in spans]
    lanes = {}
    for item, (first, last) in sorted(spans.items(), key=lambda entry: entry[1][1] - entry[1][0]):
        rows = range(first, last)  # one arrow may end where the next starts, because that leaves lower down
        lanes[item] = next(lane for lane, used in enumerate(taken) if used.isdisjoint(rows))
        taken[lanes[item]].update(rows)
    return lanes


class Layout:
    """The frames and arrows of one side. Heights are the same on both, and widths fit that side's text."""

    def __init__(self, items: Sequence[Item], is_backward: bool) -> None:
        users = Counter(source for item in items for source in set(item.inputs))
        # Two arrows show that a value is used more than once. More would only crowd the box.
        self._inputs = {
            item: [x for x, count in Counter(item.inputs).items() for _ in range(min(count, 2))]
            for item in items
        }
        self._aside = {item for item in items if item.is_input and users[item] == 1}
        self._row = {item: i for i, item in enumerate(x for x in items if x not in self._aside)}
        self._lane = _lanes(
            {x: (self._row[x], self._row[item]) for item in self._row for x in self._from_afar(item)}
        )

        def width(column: Sequence[Item]) -> float:
            texts = [text for x in column for text in _texts(x.backward if is_backward else x.forward)]
            return max(map(text_width, texts)) + 2 * PADDING if texts else 0

        self._edge = MIDDLE + width(list(self._row))
        self._lanes_end = self._edge + 8 + LANE * (max(self._lane.values(), default=-1) + 1)
        aside = width(list(self._aside))
        self._aside_edges = self._lanes_end + 40, self._lanes_end + 40 + aside
        self.width = self._aside_edges[1] if aside else self._lanes_end
        self.frames: dict[Item, Frame] = {}
        self.arrows: list[Arrow] = []
        self._exits: dict[Item, float] = {}
        self.height = -ROW_GAP * 1.0
        for item in self._row:
            self._add_row(item, self.height + ROW_GAP)

    def _from_afar(self, item: Item) -> list[Item]:
        return [x for x in self._inputs[item] if x in self._row and self._row[x] < self._row[item] - 1]

    def _add_row(self, item: Item, top: float) -> None:
        afar = sorted(self._from_afar(item), key=self._lane.__getitem__)
        aside = [x for x in self._inputs[item] if x in self._aside]
        ports = len(afar) + len(aside) + (item in self._lane)
        own = max(_height(item), PORT * (ports + 1))
        stack = sum(_height(x) + INPUT_GAP for x in set(aside)) - INPUT_GAP
        self.height = top + max(own, stack)
        level = (top + self.height) / 2
        frame = self.frames[item] = Frame(MIDDLE, self._edge, level - own / 2, level + own / 2)
        levels = (level + PORT * (i - (ports - 1) / 2) for i in range(ports))
        top = level - stack / 2
        for x in dict.fromkeys(aside):
            self.frames[x] = Frame(*self._aside_edges, top, top + _height(x))
            top += _height(x) + INPUT_GAP

        above = [x for x in self._inputs[item] if x not in afar and x not in aside]
        for i, x in enumerate(above):
            along = (MIDDLE + self._edge) / 2 + 2 * LANE * (i - (len(above) - 1) / 2)
            self.arrows.append(Arrow(x, item, [(along, self.frames[x].bottom), (along, frame.top)]))
        for x, end in zip(afar, levels):
            lane, start = self._edge + 8 + LANE * (self._lane[x] + 1), self._exits[x]
            self.arrows.append(
                Arrow(x, item, [(self._edge, start), (lane, start), (lane, end), (self._edge, end)])
            )
        for i, (x, end) in enumerate(zip(aside, levels)):
            start = self.frames[x].level + PORT * (aside[:i].count(x) - (aside.count(x) - 1) / 2)
            near, far = self._lanes_end + 8, self._aside_edges[0]
            self.arrows.append(
                Arrow(x, item, [(far, start), (far - 12, start), (near, end), (self._edge, end)])
            )
        self._exits[item] = next(levels, level)
