"""Simulated crop calendars and Sentinel-2 spectra, approximately those of temperate Europe."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

BANDS = ("RED", "NIR", "SWIR1", "GREEN", "BLUE", "RE1", "RE2", "RE3", "NIR2", "SWIR2")
SOIL_SPECTRUM = np.array([0.14, 0.22, 0.30, 0.11, 0.08, 0.17, 0.19, 0.21, 0.23, 0.25])
LEAF_SPECTRUM = np.array([0.03, 0.45, 0.17, 0.07, 0.03, 0.11, 0.33, 0.42, 0.46, 0.08])
STRAW_SPECTRUM = np.array([0.19, 0.31, 0.35, 0.14, 0.09, 0.22, 0.25, 0.28, 0.32, 0.24])
PETAL_SPECTRUM = np.array([0.17, 0.52, 0.16, 0.19, 0.04, 0.26, 0.44, 0.50, 0.53, 0.08])
CLOUD_SPECTRUM = np.array([0.62, 0.66, 0.48, 0.61, 0.63, 0.63, 0.64, 0.65, 0.66, 0.37])


@dataclass(frozen=True)
class Crop:
    """The phenology of a land cover. Transitions are (day of year, duration in days)."""

    name: str
    green_up: tuple[float, float]
    dry_down: tuple[float, float]
    peak_cover: float
    brightness: float  # of the canopy, relative to LEAF_SPECTRUM
    spring_cover: float = 0.0
    autumn_cover: float = 0.0
    straw_cover: float = 0.0  # fraction of the ground that the ripe crop covers
    flowering_day: float | None = None
    mowing_days: tuple[float, ...] = ()
    sowing_std: float = 7.0  # standard deviation between parcels, in days


CROPS = (
    Crop("winter wheat", (92, 55), (178, 30), 0.93, 1.0, spring_cover=0.3, straw_cover=0.9),
    Crop("rapeseed", (76, 40), (168, 32), 0.92, 1.08, 0.5, straw_cover=0.6, flowering_day=113),
    Crop("maize", (172, 40), (268, 42), 0.92, 0.97, straw_cover=0.6),
    Crop("sunflower", (154, 34), (226, 36), 0.86, 1.08, straw_cover=0.25, flowering_day=196),
    Crop("sugar beet", (158, 50), (300, 16), 0.92, 1.16),
    Crop("grassland", (85, 60), (320, 70), 0.88, 1.0, 0.55, 0.55, mowing_days=(140, 195, 250)),
    Crop("woodland", (112, 30), (302, 45), 0.98, 0.78, 0.45, 0.45, sowing_std=3.0),
)


def _compute_transition(day: np.ndarray, midpoint: float, duration: float) -> np.ndarray:
    return expit(5 * (day - midpoint) / duration)


def compute_canopy(crop: Crop, day: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the green cover, the straw cover and the leaf spectrum at each phenological `day`."""
    green_up = _compute_transition(day, *crop.green_up)
    dry_down = _compute_transition(day, *crop.dry_down)
    green = crop.spring_cover + (crop.peak_cover - crop.spring_cover) * green_up
    green += (crop.autumn_cover - green) * dry_down
    for mowing_day in crop.mowing_days:
        green *= 1 - 0.55 * (day >= mowing_day) * np.exp(-np.abs(day - mowing_day) / 14)
    straw = crop.straw_cover * dry_down * (1 - _compute_transition(day, crop.dry_down[0] + 50, 30))
    petal_cover = np.zeros_like(day)
    if crop.flowering_day is not None:
        petal_cover = 0.45 * np.exp(-(((day - crop.flowering_day) / 13) ** 2))
    petals = petal_cover[:, None] * (PETAL_SPECTRUM - LEAF_SPECTRUM)
    return green, straw, crop.brightness * LEAF_SPECTRUM + petals


@dataclass(frozen=True)
class Plantings:
    """The crop index of each parcel, and its random deviations from that crop's mean."""

    crop: np.ndarray
    delay: np.ndarray
    growth_rate: np.ndarray
    vigour: np.ndarray
    soil_brightness: np.ndarray

    @classmethod
    def from_crops(cls, crop: np.ndarray, rng: np.random.Generator) -> Plantings:
        sowing_std = np.array([entry.sowing_std for entry in CROPS])[crop]
        return cls(
            crop,
            delay=rng.normal(0, sowing_std),
            growth_rate=rng.normal(1, sowing_std / 150),
            vigour=rng.uniform(0.84, 1.04, len(crop)),
            soil_brightness=rng.uniform(0.82, 1.18, len(crop)),
        )

    def compute_spectra(self, parcels: np.ndarray, day: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the ground reflectance of `parcels`, and the additive term of their canopy."""
        ground = self.soil_brightness[parcels, None] * SOIL_SPECTRUM
        canopy = np.empty_like(ground)
        for index, crop in enumerate(CROPS):
            mask = self.crop[parcels] == index
            members = parcels[mask]
            start = crop.green_up[0]
            crop_day = start + (day - start - self.delay[members]) * self.growth_rate[members]
            green, straw, leaves = compute_canopy(crop, crop_day)
            ground[mask] += straw[:, None] * (STRAW_SPECTRUM - ground[mask])
            canopy[mask] = (green * self.vigour[members])[:, None] * (leaves - ground[mask])
        return ground, canopy
