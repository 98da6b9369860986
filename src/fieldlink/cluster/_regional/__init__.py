"""Alignment of regions with the survey, and transfer of its classes to them."""
