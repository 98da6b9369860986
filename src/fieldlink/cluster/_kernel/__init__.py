"""Kernel-learning methods."""
