"""Whether results are the expected ones, as far as rounding lets one tell."""

from onnx2trt_py.evaluator.compare.measures import form_mismatch, relative_error
from onnx2trt_py.evaluator.compare.outputs import judge
from onnx2trt_py.evaluator.compare.verdicts import Judgement, Verdict, overall

__all__ = ["Judgement", "Verdict", "form_mismatch", "judge", "overall", "relative_error"]
