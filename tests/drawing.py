"""Draws tensors and the ways to give them to a node, for the operators that move, pick and reduce elements."""

import numpy as np
from hypothesis import strategies as st

from onnx2trt_py.testing import check_node

NUMBERS = ("float32", "float16", "int32", "int64")
LONG_EVERY = 3
ALL_TYPES = (*NUMBERS, "bool", "uint8", "int16")


class Draws:
    """One example. Its seed decides everything, which varies few examples more than shrinkable draws do."""

    def __init__(self, seed):
        self.seed, self.random = seed, np.random.default_rng(seed)

    def __repr__(self):
        return f"Draws({self.seed})"

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def integers(self, low, high, shape):
        return self.random.integers(low, np.add(high, 1), shape)

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def shape(self, min_rank=1, max_rank=4, *, empty=False):
        shape = self.integers(1, 5, self.integer(min_rank, max_rank)).tolist()
        if shape and self.seed % LONG_EVERY == 0:  # More elements than one block of a GPU's threads.
            shape[self.axis(len(shape))] = self.integer(260, 600)
        if shape and empty and self.integer(0, 5) == 0:
            shape[self.axis(len(shape))] = 0
        return shape

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank, at_least=1):
        chosen = self.random.permutation(rank)[: self.integer(at_least, rank)]
        return chosen - rank * self.integers(0, 1, len(chosen))

    def tensor(self, shape, types=ALL_TYPES, low=-9, high=9):
        """Small whole numbers, so that there are ties and sums are exact."""
        dtype, numbers = self.choice(*types), self.integers(low, high, shape)
        return np.asarray(numbers % 2 if dtype == "bool" else numbers).astype(dtype)

    def check(self, operator, *inputs, free=(0,), **options):
        """Any input may be a constant, and those in `free` may have dynamic dimensions."""
        given = [index for index, item in enumerate(inputs) if item is not None]
        constants = [index for index in given if self.integer(0, 1 if index else 7) == 0]
        dynamic = {index: self.axes(np.ndim(inputs[index]), 0).tolist() for index in free if index not in constants}
        if self.integer(0, 1) or not any(dynamic.values()):
            dynamic = False
        options |= {"static": not dynamic, "dynamic": dynamic, "build": self.seed % 4 == 0}  # Builds take most time.
        return check_node(operator, *inputs, constants=constants, **options)


draws = st.integers(0, 2**32).map(Draws)
