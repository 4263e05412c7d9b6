"""Weights that other programs wrote, as checkpoints of ours."""
