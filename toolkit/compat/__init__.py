"""Theano-era code and weights: DeepFried2 programs, and the files of DeepFried2 and Lasagne."""

from toolkit.compat import deepfried2
from toolkit.compat.importing import install
from toolkit.compat.old_weights import load_deepfried2, load_lasagne

__all__ = ["deepfried2", "install", "load_deepfried2", "load_lasagne"]
