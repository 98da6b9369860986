"""Conversion of raw pixels to masked, gap-filled series."""
