"""Output rasters and their styles."""
