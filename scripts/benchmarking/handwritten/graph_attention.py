"""A graph attention network (Velickovic and others, 2018) on a list of edges."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

import toolkit as tk
from benchmarking.handwritten.parts import cross_entropy, random_parameter


def sum_by_sink(values: Any, sink: Any, nodes: Any) -> Any:
    """From a value for each edge to each node's sum over its incoming edges."""
    zeros = pt.zeros((nodes, *values.shape[1:]), dtype=values.dtype)
    return zeros[sink].inc(values)


class GraphAttention(tk.Module):
    """Edge i leads from `source[i]` to `sink[i]`. The heads' outputs are joined."""

    def __init__(self, before: int, heads: int, width: int) -> None:
        super().__init__()
        self.heads, self.width = heads, width
        self.w = random_parameter(before, heads * width, std=before**-0.5)
        self.b = tk.Parameter(np.zeros(heads * width))
        self.as_source = random_parameter(heads, width)
        self.as_sink = random_parameter(heads, width)

    def symb_forward(self, x: Any, source: Any, sink: Any) -> Any:
        nodes = x.shape[0]
        h = (x @ self.w).reshape((nodes, self.heads, self.width))
        scores = (h * self.as_source).sum(axis=-1)[source] + (h * self.as_sink).sum(axis=-1)[sink]
        scores = pt.where(scores > 0, scores, 0.2 * scores)

        # A softmax over each node's incoming edges.
        weights = pt.exp(scores - scores.max(axis=0))
        weights = weights / (sum_by_sink(weights, sink, nodes)[sink] + 1e-16)

        messages = weights[:, :, None] * h[source]
        return sum_by_sink(messages, sink, nodes).reshape((nodes, -1)) + self.b


class GraphAttentionNetwork(tk.Module):
    """From features (nodes, features) and edges to each node's logits."""

    def __init__(self, features: int, heads: int, width: int, classes: int) -> None:
        super().__init__()
        self.first = GraphAttention(features, heads, width)
        self.second = GraphAttention(heads * width, 1, classes)

    def symb_forward(self, x: Any, source: Any, sink: Any) -> Any:
        h = self.first(x, source, sink)
        h = pt.where(h > 0, h, pt.expm1(h))
        return self.second(h, source, sink)

    def loss(self, x: Any, source: Any, sink: Any, labels: Any) -> Any:
        return cross_entropy(self(x, source, sink), labels)
