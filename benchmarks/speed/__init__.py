"""End-to-end wall time against baseline programs: ``python -m benchmarks.speed``."""
