"""Readers of image files and catalogues."""
