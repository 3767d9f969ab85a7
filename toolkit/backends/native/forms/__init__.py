"""How PyTensor's own ops run in a plan. Importing these modules fills the table."""

from toolkit.backends.native.forms import algebra, indexing, views  # noqa: F401
