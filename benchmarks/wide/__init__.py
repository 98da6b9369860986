"""Every command, estimator and reader against a baseline: ``python -m benchmarks.wide``."""
