"""Legends, parcels and polygons derived from the rasters."""
