"""Compares an engine that keeps its state with onnxruntime, to which the state is handed back."""

import numpy as np
import onnxruntime

from onnx2trt_py.evaluator.compare import relative_error


class HandedBack:
    """`state` is the first value of each input in `pairs`."""

    def __init__(self, model, pairs, state):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        content = model.SerializeToString() if hasattr(model, "SerializeToString") else str(model)
        self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self.pairs, self.state = pairs, dict(state)
        self.inputs = {port.name: port for port in self.session.get_inputs()}

    def __call__(self, **feeds):
        feeds = {name: array for name, array in feeds.items() if name in self.inputs}
        names = [port.name for port in self.session.get_outputs()]
        results = dict(zip(names, self.session.run(None, self.state | feeds), strict=True))
        self.state |= {name: results.pop(output) for name, output in self.pairs.items()}
        return results


def with_empty_caches(model, pairs, batch, head_size=None):
    reference = HandedBack(model, pairs, {})
    for name in pairs:
        port = reference.inputs[name]
        shape = [batch, *(size if isinstance(size, int) else 0 for size in port.shape[1:])]
        shape[-1] = shape[-1] or head_size
        reference.state[name] = np.zeros(shape, np.float16 if "float16" in port.type else np.float32)
    return reference


def decoding_error(run, reference, batch, *, steps=32, padding=2, words=100, **first):
    """The largest error over a prompt and the steps after it. All rows but the first begin with padding.

    `run` gets the mask with the prompt alone, and never gets positions. `first` goes to its first call, and to each
    of the reference's.
    """
    rng, errors = np.random.default_rng(0), []
    mask = np.ones((batch, 5), np.int64)
    mask[1:, :padding] = 0
    for step in range(steps + 1):
        ids = rng.integers(4, words, (batch, 1 if step else mask.shape[1]))
        mask = np.pad(mask, [(0, 0), (0, bool(step))], constant_values=1)
        positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -ids.shape[1] :]
        expected = reference(input_ids=ids, attention_mask=mask, position_ids=positions, **first)
        given = {} if step else first | ({"attention_mask": mask} if "attention_mask" in reference.inputs else {})
        found = run(input_ids=ids, **given)
        assert found.keys() == expected.keys()
        errors += [relative_error(found[name], expected[name]) for name in expected]
    state = run.state
    return max(*errors, *(relative_error(state[name], reference.state[name]) for name in reference.pairs))
