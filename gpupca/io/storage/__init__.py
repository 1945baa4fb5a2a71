"""Arrays in HDF5 files and Zarr stores, whatever format they make up."""
