"""The training step, and checkpoints."""
