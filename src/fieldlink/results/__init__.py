"""The run directory: what a job writes, and what later commands read."""
