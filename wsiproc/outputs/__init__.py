"""Writing pyramids to OME-Zarr, TIFF and ordinary images, and reopening results."""
