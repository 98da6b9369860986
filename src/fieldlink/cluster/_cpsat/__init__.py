"""Exact clustering by constraint programming."""
