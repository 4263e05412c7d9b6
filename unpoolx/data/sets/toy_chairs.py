"""The generator's built-in default: generated 3-D chairs, rendered when asked for."""

import colorsys
from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from unpoolx.checks import check_whole
from unpoolx.data.labelled import refuse_root
from unpoolx.data.solids import Solid, render
from unpoolx.data.views import View, ViewSource
from unpoolx.registry import register

AZIMUTHS, ELEVATIONS = 31, (20, 30)  # the views of the rendered chairs
RADIUS = 1.0  # of the sphere that a chair fills, so that it is whole in every view
SIDES = (-1, 1)

Point = Sequence[float]


class Chair:
    """Builds one chair from its number. It faces -y and stands on z = 0."""

    def __init__(self, number: int) -> None:
        self.rng = rng = np.random.default_rng(number)
        self.solids: list[Solid] = []
        hue = number * 0.618  # the golden ratio spreads any run of chairs around the colour wheel
        self.cloth = self.colour(hue, rng.uniform(0.4, 0.9))
        self.frame = self.colour(rng.choice([hue, 0.08]), rng.uniform(0, 0.6))
        self.half_width, self.half_depth = rng.uniform(0.4, 0.65), rng.uniform(0.4, 0.55)
        self.height, self.rod = rng.uniform(0.6, 1.0), rng.uniform(0.05, 0.08)
        self.turned = bool(rng.random() < 0.5)  # round rods

        # Styles go in turn, so that even a few chairs are varied.
        supports = (self.legs, self.swivel, self.legs, self.sled, self.block)
        backs = (self.panel, self.ladder, self.spindles, self.pad)
        round_seat = number % 5 in (1, 2) and bool(rng.random() < 0.6)
        seat = (self.half_width, self.half_depth, rng.uniform(0.05, 0.13))
        self.solids.append(Solid(self.at(0, 0, 0), np.diag(seat), self.cloth, round_seat))
        inset = 0.7 if round_seat else 0.88
        self.x, self.y = inset * self.half_width, inset * self.half_depth  # of the frame's corners
        self.back_height, self.lean = rng.uniform(0.65, 1.2), rng.uniform(0, 0.3)
        supports[number % len(supports)]()
        backs[number % len(backs)]()
        if number % 3 == 1:
            self.arms()

    def colour(self, hue: float, saturation: float) -> np.ndarray:
        return np.array(colorsys.hsv_to_rgb(hue % 1, saturation, self.rng.uniform(0.7, 1)))

    def at(self, x: float, y: float, above_seat: float) -> np.ndarray:
        return np.array([x, y, self.height + above_seat])

    def on_back(self, across: float, up: float) -> np.ndarray:
        """A point of the back: `across` from -1 to 1, `up` from 0 to 1."""
        return self.at(across * self.x, self.y + up * self.lean, up * self.back_height)

    def bar(self, start: Point | np.ndarray, end: Point | np.ndarray, radius: float = 0) -> None:
        half = np.subtract(end, start) / 2
        # Level bars have an upright section, and others a level one, so that legs stand flat.
        x, y, z = np.eye(3)
        section = (x, y) if half[2] else (z, np.cross(half, z))
        sides = [side / np.linalg.norm(side) * (radius or self.rod) for side in section]
        axes = np.column_stack([*sides, half])
        self.solids.append(Solid(np.add(start, half), axes, self.frame, self.turned))

    def board(self, bottom: float, top: float, thickness: float, colour: np.ndarray) -> None:
        low, high = self.on_back(0, bottom), self.on_back(0, top)
        axes = np.column_stack([(self.x + self.rod, 0, 0), (0, thickness, 0), (high - low) / 2])
        self.solids.append(Solid((low + high) / 2, axes, colour))

    def legs(self) -> None:
        splay = self.rng.uniform(1, 1.35)
        for i, j in product(SIDES, SIDES):
            x, y = i * self.x, j * self.y
            self.bar((splay * x, splay * y, 0), self.at(x, y, 0))

    def swivel(self) -> None:
        self.bar((0, 0, 0), self.at(0, 0, 0), 1.4 * self.rod)
        for angle in np.arange(5) * 2 * np.pi / 5:
            self.bar((0, 0, 0), (0.6 * np.sin(angle), 0.6 * np.cos(angle), 0))

    def sled(self) -> None:
        for x in (-self.x, self.x):
            self.bar((x, -self.y, 0), self.at(x, -self.y, 0))
            self.bar((x, -self.y, 0), (x, 1.2 * self.y, 0))

    def block(self) -> None:
        half = (self.x, self.y, self.height / 2)
        self.solids.append(Solid(self.at(0, 0, -half[2]), np.diag(half), self.frame))

    def posts(self, places: Sequence[float] = SIDES) -> None:
        for across in places:
            self.bar(self.on_back(across, 0), self.on_back(across, 0.98), 0.9 * self.rod)

    def panel(self) -> None:
        self.board(0, 1, self.rng.uniform(0.05, 0.13), self.cloth)

    def ladder(self) -> None:
        self.posts()
        for top in np.linspace(1, 0.45, self.rng.integers(2, 4)):
            self.board(top - 0.14, top, self.rod, self.frame)

    def spindles(self) -> None:
        self.posts(np.linspace(-1, 1, self.rng.integers(3, 5)).tolist())
        self.board(0.82, 1, self.rod, self.frame)

    def pad(self) -> None:
        self.posts(SIDES if self.rng.random() < 0.5 else (0,))
        self.board(self.rng.uniform(0.3, 0.55), 1, 0.1, self.cloth)

    def arms(self) -> None:
        for side in SIDES:
            elbow = self.on_back(side, 0.45)
            hand = (elbow[0], -0.8 * self.y, elbow[2])
            self.bar(elbow, hand)
            self.bar(self.at(hand[0], hand[1], 0), hand)


@lru_cache(maxsize=1024)
def build_chair(number: int) -> list[Solid]:
    """The chair's solids, centred on the origin and scaled to fill the view."""
    solids = Chair(number).solids
    cube = np.array(list(product(SIDES, repeat=3)))
    corners = np.concatenate([solid.centre + cube @ solid.axes.T for solid in solids])
    centre = (corners.min(0) + corners.max(0)) / 2
    scale = RADIUS / np.linalg.norm(corners - centre, axis=1).max()
    return [
        solid._replace(centre=(solid.centre - centre) * scale, axes=solid.axes * scale)
        for solid in solids
    ]


@register("data", "toy_chairs")
class ToyChairs(ViewSource):
    """A chair depends on its number alone, so every run sees the same data."""

    generated = True
    channels = 3

    def __init__(
        self, root: str | None = None, size: int = 64, hold_out: int = 8, models: int = 12
    ) -> None:
        refuse_root(root, "toy_chairs", "data=chairs or data=coil20")
        super().__init__(size, hold_out)
        check_whole("data.models", models, 1, 10_000)
        self.class_names = [f"chair{number}" for number in range(models)]

    def list_views(self) -> list[View]:
        grid = product(range(len(self.class_names)), ELEVATIONS, range(AZIMUTHS))
        return [View(label, step * 360 / AZIMUTHS, elevation) for label, elevation, step in grid]

    def load(self, view: View) -> np.ndarray:
        return render(build_chair(view.label), view.azimuth, view.elevation, self.size)
