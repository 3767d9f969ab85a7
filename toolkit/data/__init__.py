"""From files to batches."""

from toolkit.data.arrays import read_idx, read_npy, read_npz
from toolkit.data.batching import Batches, pad_sequences, split
from toolkit.data.encoding import Encoder, Labels, Standardize
from toolkit.data.spreadsheet import write_csv
from toolkit.data.tables import column, read_table

__all__ = [
    "Batches",
    "Encoder",
    "Labels",
    "Standardize",
    "column",
    "pad_sequences",
    "read_idx",
    "read_npy",
    "read_npz",
    "read_table",
    "split",
    "write_csv",
]
