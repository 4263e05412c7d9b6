"""`unpoolx.train`, `evaluate` and `predict`, which the commands of those names call too."""
