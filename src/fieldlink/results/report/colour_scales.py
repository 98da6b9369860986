"""The colours of the continuous rasters, shared by the report and the plots."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fieldlink.results.legend.colours import Colour, to_hex
from fieldlink.results.raster.layers import DISSIMILARITY_LIMIT

_SHIFT_RAMP = ((33, 82, 150), (120, 172, 210), (232, 232, 226), (236, 150, 92), (160, 44, 24))
# Greys up to the limit and oranges above it, so that the limit is a visible edge.
_DISSIMILARITY_COLOURS = (
    *((240, 243, 243), (222, 228, 229), (201, 211, 214), (178, 192, 197)),
    *((250, 166, 74), (226, 102, 56), (178, 44, 66), (104, 20, 78)),
)
_SHIFT_COLOUR_COUNT = 41
_MIN_SHIFT_RANGE_DAYS = 10


@dataclass(frozen=True)
class ColourScale:
    """`colours` of equal intervals from `low` to `high`, each including its upper bound."""

    colours: tuple[Colour, ...]
    low: float
    high: float

    def compute_indices(self, values: NDArray) -> NDArray[np.uint8]:
        """Return the index of each value's colour, from 1; NaN gives 0."""
        bounds = np.linspace(self.low, self.high, len(self.colours) + 1)[1:-1]
        return np.where(np.isnan(values), 0, np.searchsorted(bounds, values) + 1).astype(np.uint8)

    def format_css_gradient(self) -> str:
        width = 100 / len(self.colours)
        stops = (
            f"{to_hex(colour)} {index * width:.1f}% {(index + 1) * width:.1f}%"
            for index, colour in enumerate(self.colours)
        )
        return f"linear-gradient(90deg,{','.join(stops)})"


DISSIMILARITY_SCALE = ColourScale(_DISSIMILARITY_COLOURS, 0, 2 * DISSIMILARITY_LIMIT)


def build_shift_scale(min_days: int, max_days: int) -> ColourScale:
    """Return a diverging scale that is centred on 0 and includes both shifts."""
    limit = max(_MIN_SHIFT_RANGE_DAYS, -min_days, max_days)
    positions = np.linspace(0, len(_SHIFT_RAMP) - 1, _SHIFT_COLOUR_COUNT)
    stops = np.arange(len(_SHIFT_RAMP))
    channels = [np.interp(positions, stops, channel) for channel in np.transpose(_SHIFT_RAMP)]
    colours = np.transpose(channels).round().astype(int).tolist()
    return ColourScale(tuple(map(tuple, colours)), -limit, limit)
