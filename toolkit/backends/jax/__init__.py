"""Runs programs on JAX. Importing the modules of this package imports JAX."""
