"""The training loop that people would otherwise write, and evaluation in batches."""
