"""An episode played again with rendering, in a process of its own as a renderer may crash."""

import contextlib
import warnings

import numpy as np
from PIL import Image

from pgjax.core import worker
from pgjax.core.errors import InputError, RunError
from pgjax.core.parcels import Parcel
from pgjax.envs.simulators.live import Facts, Live, built
from pgjax.envs.simulators.recipe import Recipe

_LARGEST = 480


def rendered(recipe: Recipe, facts: Facts, seed: int, actions: np.ndarray) -> list[np.ndarray]:
    """A picture of the start and one after each action, or none if it cannot draw them."""
    if facts.repeats is False:
        return []
    try:
        if not worker.IS_AVAILABLE:
            return _played(recipe, facts, seed, actions)
        with worker.Worker({"SDL_AUDIODRIVER": "dummy", "SDL_VIDEODRIVER": "dummy"}) as child:
            return child.call(_played, Parcel.of(recipe), facts, seed, actions)
    except (InputError, RunError) as error:
        mend = " Without a display, set MUJOCO_GL to egl or osmesa." * (recipe.suite == "MuJoCo")
        warnings.warn(
            f"{recipe.name} could not render ({error}), so its observations are drawn.{mend}",
            stacklevel=4,
        )
        return []


def _played(
    source: Recipe | Parcel, facts: Facts, seed: int, actions: np.ndarray
) -> list[np.ndarray]:
    recipe = source.opened() if isinstance(source, Parcel) else source
    with contextlib.closing(Live(recipe, facts, built(recipe, renders=True))) as live:
        if live.env.render_mode != "rgb_array":
            return []
        live.reset(seed)
        pictures = [_shrunk(live.render())]
        for action in actions:
            live.step(action)
            pictures.append(_shrunk(live.render()))
        return pictures


def _shrunk(pixels: np.ndarray) -> np.ndarray:
    image = Image.fromarray(np.asarray(pixels, np.uint8))
    image.thumbnail((_LARGEST, _LARGEST))
    return np.asarray(image.convert("RGB"))
