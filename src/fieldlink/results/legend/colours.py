"""Legend colours: vivid for surveyed classes, muted for the others."""

import itertools
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256

import numpy as np
from PIL import ImageColor
from scipy.spatial.distance import cdist

type Colour = tuple[int, int, int]

_WATER_COLOUR: Colour = (48, 112, 208)
# Each is assigned to the first surveyed class whose name contains one of the words.
_CONVENTIONAL_COLOURS: dict[str, Colour] = {
    "water|lake|river": _WATER_COLOUR,
    "forest|woodland|trees?": (16, 104, 48),
    "grass|grassland|pasture|meadow": (144, 208, 88),
    "urban|built|artificial": (208, 48, 48),
    "maize|corn": (248, 208, 40),
    "wheat": (192, 128, 48),
}
# Mutually distinct. Selected by a hash of the name, so other classes rarely affect the selection.
_PALETTE: tuple[Colour, ...] = (
    (136, 80, 176), (240, 136, 184), (24, 160, 152), (248, 112, 104), (152, 32, 96),
    (112, 208, 224), (184, 160, 248), (120, 72, 16), (72, 160, 56), (216, 64, 160),
    (248, 184, 136), (80, 48, 136), (136, 240, 184),
)  # fmt: skip
_GREY: Colour = (184, 184, 184)
# Björn Ottosson's Oklab, in which distance is perceived difference
_RGB_TO_LMS = np.array(
    [[0.41222, 0.53633, 0.05145], [0.21190, 0.68070, 0.10740], [0.08830, 0.28172, 0.62998]]
)
_LMS_TO_OKLAB = np.array(
    [[0.21045, 0.79362, -0.00407], [1.97800, -2.42859, 0.45059], [0.02590, 0.78277, -0.80868]]
)


def assign_class_colours(
    names: Sequence[str], surveyed: Sequence[bool], reserved: Sequence[Colour] = ()
) -> list[Colour]:
    """Return a distinct RGB colour, not in `reserved`, for each name.

    The colours of `surveyed` names are vivid, and independent of the unsurveyed names.
    """
    classes = list(itertools.compress(enumerate(names), surveyed))
    assigned: dict[int, Colour] = {}
    for words, colour in _CONVENTIONAL_COLOURS.items():
        pattern = re.compile(rf"(?<![a-z])({words})(?![a-z])", re.IGNORECASE)
        matches = [
            index for index, name in classes if index not in assigned and pattern.search(name)
        ]
        if matches and _is_distinct(colour, reserved):
            assigned[matches[0]] = colour
    available = [colour for colour in _PALETTE if _is_distinct(colour, reserved)]
    priorities = sorted(
        (sha256(f"{name.casefold()}{colour}".encode()).digest(), index, colour)
        for (index, name), colour in itertools.product(classes, available)
    )
    for margin, (_, index, colour) in itertools.product((0.17, 0.07), priorities):
        if index not in assigned and _is_distinct(colour, list(assigned.values()), margin):
            assigned[index] = colour

    candidates = np.mgrid[16:256:8, 16:256:8, 16:256:8].reshape(3, -1).T
    lab = _convert_to_oklab(candidates)
    lightness, a, b = lab.T
    water = _convert_to_oklab(np.array(_WATER_COLOUR))
    is_not_blue = np.linalg.norm(lab - water, axis=1) > 0.16
    chroma = np.hypot(a, b)
    is_legible = (lightness > 0.45) & (lightness < 0.88)
    is_vivid = is_legible & is_not_blue & (chroma > 0.11) & (chroma < 0.19)
    vivid = _iterate_farthest_colours(candidates[is_vivid], [*reserved, *assigned.values()])
    is_muted = is_legible & (chroma < 0.05)
    muted = _iterate_farthest_colours(candidates[is_muted], [*reserved, *_PALETTE, _GREY])
    if _is_distinct(_GREY, reserved):
        muted = itertools.chain([_GREY], muted)
    return [assigned.get(i) or next(vivid if flag else muted) for i, flag in enumerate(surveyed)]


def parse_colour(text: str) -> Colour:
    red, green, blue, *_ = ImageColor.getrgb(text)
    return red, green, blue


def to_hex(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)


def _is_distinct(colour: Colour, others: Sequence[Colour], margin: float = 0.07) -> bool:
    deltas = _convert_to_oklab(np.array(others).reshape(-1, 3)) - _convert_to_oklab(
        np.array(colour)
    )
    return bool((np.linalg.norm(deltas, axis=1) > margin).all())


def _iterate_farthest_colours(candidates: np.ndarray, reserved: list[Colour]) -> Iterator[Colour]:
    """Yield the candidate farthest from `reserved` and from all colours already yielded."""
    lab = _convert_to_oklab(candidates)
    distances = cdist(lab, _convert_to_oklab(np.array(reserved))).min(axis=1)
    while True:
        farthest = distances.argmax()
        yield tuple(candidates[farthest].tolist())
        distances = np.minimum(distances, np.linalg.norm(lab - lab[farthest], axis=1))


def _convert_to_oklab(colours: np.ndarray) -> np.ndarray:
    encoded = colours / 255
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    return np.cbrt(linear @ _RGB_TO_LMS.T) @ _LMS_TO_OKLAB.T
