"""Theano's interface, over PyTensor and `tk.mode`. `modules.py` lists its names."""
