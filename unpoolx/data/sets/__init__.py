"""One file a data set, which registers its `Source`."""
