"""Threads, devices, and passes over gene-sized matrices in memory, on disk or in dask."""
