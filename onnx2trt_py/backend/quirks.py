"""TensorRT's faults, one to a row. A workaround asks `Quirk.NAME.affects(trt)` before it changes any layer.

Each row has a reproducer in tests/reproducers.py, which shows whether the installed release still has the fault.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Iterator
from contextlib import contextmanager

from onnx2trt_py.backend.api import TensorRT, is_rtx, release_of


class Harm(enum.Enum):
    VALUES = "gives wrong values"
    TIME = "compiles for minutes"
    FAILURE = "fails or crashes"  # In the builder, or when the engine runs.


VALUES, TIME, FAILURE = Harm


@enum.unique
class Quirk(enum.Enum):
    """A row is the harm, the fault in a sentence, and optionally the first release of TensorRT-RTX without it.

    All were found in TensorRT-RTX, whose other releases count as affected until the reproducer has passed on one.
    Classic TensorRT keeps the workarounds for faults that would show no error there: wrong values, and endless builds.
    """

    # Fusion
    FUSED_REDUCTIONS = VALUES, "Two small reductions share a kernel even if a join between them changes the length"
    MERGED_READS = VALUES, "A reduction takes a tensor's own element for that of its slice, shift or broadcast"
    FUSED_NUMBER = VALUES, "A batched product of single rows reads a fused scale or bound as 0 from its second batch on"
    FUSED_TRIPS = VALUES, "The trips of an unrolled loop are fused into one kernel with wrong sums"
    APPROXIMATE_DIVISION = VALUES, "A fused division is approximate, which moves the ties of a rounding"
    SLICE_BEFORE_REDUCTION = VALUES, "A slice with steps is moved before a reduction, and gets the wrong size"
    GATED_BIAS = VALUES, "A product loses its bias if it or a part of it meets ReLU or GELU, and then a factor"
    FUSED_INT64 = VALUES, "In the kernel of a matrix product, an INT64 constant keeps only its lower 32 bits"
    ROUNDING_CAST = VALUES, "In a convolution's kernel, a cast to an integer rounds where it should truncate"
    PERMUTED_ROWS = VALUES, "After attention, a top-k of a matrix takes the rows out of order, and restores no indices"
    ROWS_BY_TOKEN = VALUES, "After heads are merged, a product that reads or gives the rows transposed mixes the batch"
    EARLY_ADDEND = VALUES, "On Hopper, a TF32 convolution adds a tensor that the kernel before it is still writing"
    NARROWED_NAN_GUARD = FAILURE, "An attention is not built if a NaN guard and then a cast follow its softmax"
    OWN_INPUT_ADDEND = VALUES, "A dynamic 16-bit convolution that adds its own input is wrong, or has no kernel"
    TWIN_RANGES = VALUES, "Two ranges of one dynamic length are merged in a kernel, which then stores only one"
    EQUAL_RANGES = VALUES, "Two ranges are merged so too if a profile shows that one's length `max(n, 1)` is n"
    TWIN_COUNTS = VALUES, "Two equal counts are merged where a size clips them, and the kernel stores only one"
    TWIN_DEPTHWISE = VALUES, "Dynamic depthwise convolutions of one width may run with each other's kernel shape"
    ROWS_WITH_GAPS = VALUES, "A convolution writes into a padded or joined image as if no gaps lay between its rows"
    WEIGHTS_BY_HEAD = (
        VALUES,
        "A fused 16-bit attention misreads an operand after its softmax that has a number for each head",
    )
    RESHAPED_IMAGE = VALUES, "Between a reshape and its inverse, a grid sampler reads each result's own pixel"
    FUSED_BOOL_CAST = FAILURE, "A matrix product that has taken in a cast to bool does not load"
    MERGED_ROWS_REDUCED = FAILURE, "After heads are merged, a reduction along the merged batch and tokens is not built"
    INLINED_GATHERS = TIME, "Each gather inlines all that gives its data, at a cost that doubles along a chain"
    INLINED_SLICES = TIME, "Slices of slices become one kernel, whose source spells out every tap"

    # Single layers
    SQUARED_MATRIX = VALUES, "A 16-bit product of a matrix with itself takes the second factor transposed"
    SCALAR_BIAS = FAILURE, "One number added to a reshaped convolution becomes a bias of the wrong rank"
    TWIN_SELECTION = FAILURE, "A selection by one flag between two tensors that are computed alike crashes the builder"
    NARROW_CONVOLUTION = VALUES, "A 1-D convolution of few channels centres its padding, and reads past a dynamic end"
    DECONVOLUTION_KERNELS = FAILURE, "No deconvolution is built in bfloat16, or with both strides and dilations"
    GROUPED_DECONVOLUTION = VALUES, "A grouped, strided deconvolution computes one image of a narrow dynamic batch"
    SHORT_DECONVOLUTION = FAILURE, "A deconvolution whose result is shorter than its stride fails at run time"
    SINGLE_QUERY_ATTENTION = FAILURE, "An attention layer with one query and no shared heads is not built"
    BLOCK_ATTENTION = FAILURE, "A spelled-out 16-bit attention on five axes is fused, and then crashes the runtime"
    IGNORED_LENGTHS = VALUES, "An attention layer ignores the lengths of its padded keys"
    NO_PACKED_ATTENTION = FAILURE, "An attention layer over packed sequences is accepted, and has no kernel"
    SCATTER_DROPS_UPDATES = VALUES, "Of a dynamic number of updates, a scatter writes no more than it has places"
    NO_NON_ZERO_KERNEL = FAILURE, "The non-zero and NMS layers are accepted, and have no kernels"
    TOP_K_INT32_INDICES = FAILURE, "INT32 indices of a top-k layer are not built beside a data-dependent size"
    MERGED_SUMS = VALUES, "Different cumulative layers on one tensor are merged, as reported of classic 10.8 on"
    INT64_WRAP = VALUES, "An INT64 sum that has wrapped round compares as if it had not"

    # Sizes
    SIZE_BOUND_OVERFLOW = VALUES, "The bound of a size that is read from data overflows, so `min((n + 1) // 2, n)` is n"
    IDLE_RESHAPE = VALUES, "Of a tensor and its reshape to the same shape, one is lost where data decides a size"
    RESIZE_OF_DIFFERENCE = FAILURE, "A resize is not built if one size is subtracted from another, as in `n - n // 2`"
    INT32_SIZE = FAILURE, "Beside a size that is read as INT32, a check that the profile settles fails the build"

    # Quantization
    INT8_CONVOLUTION = FAILURE, "An INT8 convolution is chosen, and then not built", (1, 7)
    SHARED_QUANTIZED_WEIGHTS = FAILURE, "Merging matrix products that share quantized weights crashes the builder"
    UNLIKE_FACTORS = VALUES, "An integer product applies scales in blocks to whole sums, and with FP8 is not built"
    FLOAT16_SCALES = VALUES, "With float16 scales, an 8-bit product rounds its unscaled sums to float16, and overflows"
    FP8_KERNEL_SCALE = VALUES, "An FP8 convolution whose kernel has a single scale gives its sums unscaled and clipped"
    QUANTIZED_IN_BRANCHES = FAILURE, "Two branches that quantize one 16-bit tensor give its widened copies one name"
    FP8_BLOCKS = VALUES, "FP8 constants with float scales in blocks are folded with the wrong scales"
    INT4_BLOCKS = FAILURE, "INT4 blocks are fused into a float32 matrix product, which has no such kernel"
    FOUR_BIT_OUTPUT = FAILURE, "A 4-bit output can crash the process, unless the model itself quantizes it"
    FUSED_FP4 = FAILURE, "An FP4 layer that is fused with a gather or a selection crashes the process"

    # Control flow
    STATE_IN_PLACE = VALUES, "A loop overwrites its state while other threads of a fused kernel still read it"
    INITIAL_STATE_ALIAS = VALUES, "A loop overwrites the tensor that its initial state is a reshaped view of"
    HOISTED_KERNELS = VALUES, "One kernel without inputs draws all such kernels before a loop, where they share memory"
    HOST_CONDITION = VALUES, "With dynamic shapes, a loop's condition that the host computes comes out wrong"
    FOREIGN_SIZE_IN_LOOP = FAILURE, "A size in a loop's body that none of its tensors has crashes the builder"
    CHAINED_CONTROL_FLOW = FAILURE, "A loop that directly reads a loop's or a conditional's output is not built"
    MERGED_LOOPS = FAILURE, "Two loops whose trips the profile fixes become one, whose scatter kernel does not load"
    MERGED_SIZE_CASTS = FAILURE, "Beside a loop, casts of two sizes that prove equal become one, after its first use"
    STACKED_CAST = FAILURE, "A reshape is moved behind the cast that a loop stacks, which leaves the graph invalid"
    ELU_IN_LOOP = FAILURE, "The ELU activation is not always built inside a loop"
    ATTENTION_IN_LOOP = FAILURE, "An attention layer is not built inside a loop"
    ATTENTION_BEFORE_LOOP = FAILURE, "An attention layer that may run before a loop fails or crashes the builder"
    GUARDED_BRANCHES = VALUES, "Loops or dynamic shapes behind a conditional's input layers crash or give zeros"
    DYNAMIC_CONDITIONAL = FAILURE, "Beside a conditional on dynamic shapes, sizes are computed after their use"
    BRANCH_LENGTHS = FAILURE, "A conditional's output fails at run time when the branches' lengths differ"
    RESIZE_AFTER_CONTROL_FLOW = FAILURE, "A resize with run-time sizes is not built after a loop or a conditional"
    POSTPONED_RESIZE = FAILURE, "Such a resize is moved behind a later loop that does not need its result"

    # Refit
    REFITTABLE_TRIP_COUNT = FAILURE, "A refittable trip count fails the build, and all later ones in the process"

    def __init__(self, harm: Harm, fault: str, fixed_in: tuple[int, int] | None = None) -> None:
        self.harm, self.fault, self.fixed_in = harm, fault, fixed_in

    def affects(self, trt: TensorRT) -> bool:
        """Whether this package and release get the workaround."""
        if self in _forced:
            return _forced[self]
        if (release := _rtx_release(trt)) is None:
            return self.harm is not FAILURE
        return self.fixed_in is None or release < self.fixed_in

    @contextmanager
    def forced(self, *, on: bool) -> Iterator[None]:
        """For tests: turns the workaround on or off in the whole process, whatever the release."""
        before = dict(_forced)
        _forced[self] = on
        try:
            yield
        finally:
            _forced.clear()
            _forced.update(before)


_forced: dict[Quirk, bool] = {}


@functools.cache
def _rtx_release(trt: TensorRT) -> tuple[int, ...] | None:
    return release_of(trt) if is_rtx(trt) else None
