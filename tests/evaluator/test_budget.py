"""An evaluation that cannot finish in time ends early."""

import contextlib

import pytest

from onnx2trt_py.evaluator import budget


@pytest.mark.parametrize(("seconds_a_tensor", "computed"), [(0.05, 100), (0.4, 6)])
def test_the_pace_ends_only_a_hopeless_evaluation(monkeypatch, seconds_a_tensor, computed):
    clock, pace, names = [0.0], budget.Pace(), []
    monkeypatch.setattr(budget, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))

    def evaluate(step):
        names.clear()
        with pace.watching(deadline=6) as observe:
            for name in map(str, range(100)):
                clock[0] += step
                names.append(name)
                observe(name, None)

    evaluate(1 / 128)
    with pytest.raises(budget.OverBudget) if computed < 100 else contextlib.nullcontext():
        evaluate(seconds_a_tensor)
    assert len(names) == computed
