"""Fault injection on a real Dask cluster. The tests run a subset of the cases."""
