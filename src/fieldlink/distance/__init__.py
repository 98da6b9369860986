"""Distances between time series, and their barycenters."""

from fieldlink.distance.base import Distance
from fieldlink.distance.functions import cdist, dba, dtw, dtw_path
from fieldlink.distance.measures import DTW, TWDTW, Euclidean
from fieldlink.distance.saving import distance_from_dict, distance_to_dict
from fieldlink.distance.tslearn_dtw import TslearnDTW

__all__ = ["DTW", "TWDTW", "Distance", "Euclidean", "TslearnDTW"]
__all__ += ["cdist", "dba", "distance_from_dict", "distance_to_dict", "dtw", "dtw_path"]
