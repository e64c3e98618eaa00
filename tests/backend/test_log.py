from onnx2trt_py.backend.log import logger_of, warnings_counted


def test_a_repeated_warning_is_given_once_with_its_count(trt, caplog):
    with warnings_counted():
        for message in ["slow", "odd"] * 53 + ["rare"]:
            logger_of(trt).log(trt.ILogger.Severity.WARNING, message)
    assert caplog.messages == ["slow (53 times)", "odd (53 times)", "rare"]
