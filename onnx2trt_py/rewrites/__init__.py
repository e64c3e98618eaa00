"""Patterns of several nodes that are converted as one. `fuse=False` turns all of them off."""

from onnx2trt_py.importer.rewriting import REWRITES, Rewrite
from onnx2trt_py.rewrites import attention, log_softmax, normalization, tied_embeddings

# Of those that end in the same node, the first whose values fit is taken.
REWRITES += [
    Rewrite("attention with its operands", attention.WITH_OPERANDS, attention.plan),
    Rewrite(
        "any attention with its operands", attention.ANY_WITH_OPERANDS, attention.plan_any, attention.takes_any_form
    ),
    Rewrite("attention", attention.BARE, attention.plan),
    Rewrite("any attention", attention.ANY, attention.plan_any, attention.takes_any_form),
    Rewrite("attention weights in float32", attention.WEIGHING, attention.plan_weighing),
    Rewrite("tied embedding", tied_embeddings.LOOK_UP, tied_embeddings.plan_look_up),
    Rewrite("tied projection", tied_embeddings.PROJECTION, tied_embeddings.plan_projection),
    Rewrite("log-softmax", log_softmax.NORMALIZER, log_softmax.plan),
    *(Rewrite("norm in float16", one, normalization.plan, normalization.has_float16) for one in normalization.NORMS),
]
