"""One reader for each image format, behind `rasters.read_page`."""
