"""What the benchmarks share to time engines: larger feeds, the stock parser's network, and medians taken in turns."""

import statistics

import numpy as np

from onnx2trt_py.backend.loading import load_backend, new_network
from onnx2trt_py.backend.log import logger_of

WARM_UP, ROUNDS, RUNS_A_ROUND = 10, 5, 10


def enlarged(feed, batch, tokens):
    return {
        name: np.resize(array, (batch, tokens) if array.ndim == 2 else (batch, *array.shape[1:]))
        for name, array in feed.items()
    }


def stock_network(path, trt=None):
    trt = trt or load_backend()
    network = new_network(trt)
    parser = trt.OnnxParser(network, logger_of(trt))
    assert parser.parse_from_file(str(path)), parser.get_error(0)
    return network


def time_in_turns(runners):
    times = [[] for _ in runners]
    for _ in range(ROUNDS):
        for runner, own in zip(runners, times, strict=True):
            own += [runner.time_again() for _ in range(WARM_UP + RUNS_A_ROUND)][WARM_UP:]
    return list(map(statistics.median, times))
