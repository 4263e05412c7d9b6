"""Runs a trained model on images, stacks, maps and videos. See docs/predicting.md."""
