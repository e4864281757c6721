"""Many cases on Dask."""
