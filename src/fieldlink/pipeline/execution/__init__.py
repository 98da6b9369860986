"""The Dask client, tasks and checkpoints that run the stages."""
