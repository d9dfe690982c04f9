"""Gram matrices on disk, computed on local threads or on a Dask cluster."""
