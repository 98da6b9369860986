"""Accuracy of the default map from few fields: ``python -m benchmarks.accuracy``."""
