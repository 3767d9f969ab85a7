"""The C kernels, their build cache, and the plans that call them. Nothing here knows of graphs."""
