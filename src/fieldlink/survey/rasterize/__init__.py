"""Rasterize survey geometries on the imagery's grid."""
