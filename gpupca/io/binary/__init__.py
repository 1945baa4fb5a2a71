"""The formats that are kept in HDF5 files or Zarr stores, and streamed from there."""
