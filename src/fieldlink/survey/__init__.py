"""Convert polygons, points, label rasters and pairs to sampled fields and constraints."""

from fieldlink.survey.read import read_survey
from fieldlink.survey.survey import DroppedFeature, DropReason, Survey

__all__ = ["DropReason", "DroppedFeature", "Survey", "read_survey"]
