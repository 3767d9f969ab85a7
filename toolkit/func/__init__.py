"""Functions of functions: compiling, differentiating and repeating them."""
