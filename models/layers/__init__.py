"""Import paths of release 0.1, kept for programs written against it. See models/blocks.py."""
