"""Drawing one state of an environment."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageColor, ImageDraw

from pgjax.analysis.plots import COLOURS
from pgjax.core.env import Env
from pgjax.core.errors import InputError
from pgjax.core.trees import Tree
from pgjax.envs.games.versus import Versus

Painter = Callable[[np.ndarray], Image.Image]
"""Takes an observation or, on a grid, the index of the agent's cell."""

SIZE, _MOST_BARS = 400, 200
_BLUE, _RED, _GREEN, _, _ORANGE, _SKY, _BLACK = COLOURS[:7]
_CELLS = {"#": "#444444", "G": _GREEN, "S": "#dddddd", "X": _RED, "H": _RED, "C": _RED}


class _Canvas:
    """A square picture of the world from −`reach` to `reach`, with y upwards."""

    def __init__(self, reach: float) -> None:
        self._image = Image.new("RGB", (2 * SIZE, 2 * SIZE), "white")
        self._draw, self._scale = ImageDraw.Draw(self._image), SIZE / reach

    def _pixel(self, point: complex) -> tuple[float, float]:
        return SIZE + point.real * self._scale, SIZE - point.imag * self._scale

    def line(self, points: Sequence[complex], colour: str, width: int) -> None:
        self._draw.line([self._pixel(point) for point in points], colour, 2 * width, "curve")

    def dot(self, point: complex, colour: str, radius: int) -> None:
        self._draw.circle(self._pixel(point), 2 * radius, colour)

    def done(self) -> Image.Image:
        return self._image.reduce(2)  # drawn at twice the size, for smooth edges


def _cart_pole(obs: np.ndarray) -> Image.Image:
    canvas, cart = _Canvas(2.8), complex(obs[0], -0.8)
    canvas.line([-2.8 - 0.95j, 2.8 - 0.95j], _BLACK, 1)
    canvas.line([cart - 0.3, cart + 0.3], _BLUE, 20)
    canvas.line([cart, cart + 1.6 * complex(math.sin(obs[2]), math.cos(obs[2]))], _ORANGE, 7)
    canvas.dot(cart, _BLACK, 4)
    return canvas.done()


def _linkage(reach: float, directions: Sequence[complex]) -> _Canvas:
    canvas, joint = _Canvas(reach), 0j
    for direction in directions:
        canvas.line([joint, joint + direction], _ORANGE, 10)
        canvas.dot(joint, _BLACK, 7)
        joint += direction
    canvas.dot(joint, _BLUE, 9)
    return canvas


def _pendulum(obs: np.ndarray) -> Image.Image:
    return _linkage(1.3, [1j * complex(*obs[:2])]).done()


def _acrobot(obs: np.ndarray) -> Image.Image:
    first = -1j * complex(*obs[:2])
    canvas = _linkage(2.3, [first, first * complex(*obs[2:4])])
    canvas.line([-2.3 + 1j, 2.3 + 1j], _GREEN, 1)
    return canvas.done()


def _mountain_car(obs: np.ndarray) -> Image.Image:
    def hill(x: float) -> complex:
        return complex(x + 0.3, 0.4 * math.sin(3 * x))

    canvas = _Canvas(1.0)
    canvas.line([hill(x) for x in np.linspace(-1.2, 0.6, 60)], _BLACK, 2)
    canvas.line([hill(0.5), hill(0.5) + 0.2j], _GREEN, 4)
    canvas.dot(hill(obs[0]) + 0.05j, _BLUE, 10)
    return canvas.done()


def enlarged(pixels: np.ndarray) -> Image.Image:
    """The picture, with each pixel as a square."""
    zoom = max(1, SIZE // max(pixels.shape[:2]))
    return Image.fromarray(pixels.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1))


def _channels(obs: np.ndarray) -> Image.Image:
    """Each cell in the colour of its first active channel."""
    active = obs.reshape(*obs.shape[:2], -1) > 0
    palette = np.array([ImageColor.getrgb(c) for c in (*COLOURS[:6], "#F0E442", "#ffffff")])
    shade = np.where(np.arange(active.shape[-1]) < len(palette), 1.0, 0.55)[:, None]
    colours = shade * np.resize(palette, (active.shape[-1], 3))
    return enlarged(np.where(active.any(-1, keepdims=True), colours[active.argmax(-1)], 20))


def _bars(obs: Tree) -> Image.Image:
    """A bar for each number, of height x / (1 + |x|)."""
    canvas, values = _Canvas(1.05), np.hstack([np.ravel(x) for x in jax.tree.leaves(obs)])
    values = values[:_MOST_BARS].astype(float)
    canvas.line([-1, 1], _BLACK, 1)
    for place, value in zip(np.linspace(-1, 1, len(values) + 2)[1:], values, strict=False):
        top = complex(place, value / (1 + abs(value)))
        canvas.line([place, top], _BLUE, max(1, min(20, 200 // len(values))))
    return canvas.done()


def _grid(rows: Sequence[str]) -> Painter:
    board = np.array([[ImageColor.getrgb(_CELLS.get(c, "white")) for c in row] for row in rows])
    background = enlarged(board)
    zoom = background.width // len(rows[0])

    def paint(obs: np.ndarray) -> Image.Image:
        image = background.copy()
        row, column = divmod(int(obs), len(rows[0]))
        centre = (column + 0.5) * zoom, (row + 0.5) * zoom
        ImageDraw.Draw(image).circle(centre, max(1.0, 0.33 * zoom), _BLUE, "white")
        return image

    return paint


_CLASSIC = {
    "CartPole-v1": _cart_pole,
    "Pendulum-v1": _pendulum,
    "Acrobot-v1": _acrobot,
    "MountainCar-v0": _mountain_car,
    "MountainCarContinuous-v0": _mountain_car,
}


def painter_for(env: Env) -> tuple[Painter, int]:
    """The function that draws this environment, and the milliseconds that a frame lasts."""
    inner: Any = getattr(env, "env", None)
    if isinstance(env, Versus):
        return _bars, 700
    if env.name in _CLASSIC:
        return _CLASSIC[env.name], 20 if env.name == "CartPole-v1" else 50
    if layout := getattr(env, "layout", None):
        return _grid(layout.rows), 200
    if env.name == "FrozenLake-misc":
        rows = ["".join("SFHG"[tile] for tile in row) for row in np.asarray(inner.desc)]
        return _grid(rows), 200
    if env.name == "FourRooms-misc" and getattr(env.spec.observation, "shape", ()) == (4,):
        return _four_rooms(np.asarray(inner.env_map)), 100
    if getattr(env.spec.observation, "stacked", False):
        return lambda obs: enlarged(obs[..., -1]).convert("RGB"), 60
    if len(getattr(env.spec.observation, "shape", ())) in (2, 3):
        return _channels, 80
    if type(env).scene is not Env.scene:
        return _bars, 50
    raise InputError(f"cannot draw {env.name}; watch draws classic control, images and gridworlds")


def _four_rooms(is_open: np.ndarray) -> Painter:
    def paint(obs: np.ndarray) -> Image.Image:
        row, column, *goal = obs.astype(int)
        symbols = np.where(is_open, ".", "#")
        symbols[tuple(goal)] = "G"
        rows = ["".join(line) for line in symbols]
        return _grid(rows)(row * len(rows[0]) + column)

    return paint
