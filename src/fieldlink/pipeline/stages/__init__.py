"""The stages of a job, as functions of arrays and a cube. They do not use Dask."""
