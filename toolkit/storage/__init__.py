"""Checkpoints, and writing files safely."""
