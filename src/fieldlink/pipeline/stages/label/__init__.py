"""Scoring, smoothing and labelling of every pixel."""
