"""Pure passes, each from a graph to a graph."""
