import sys

import pytest
from stock_mutants import misses, seeds

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")


@pytest.mark.parametrize(
    "operator", ["clip", "concat", "reduce_max", "gemm", "dropout", "constant_pad", "gelu", "rotary"]
)
def test_what_the_stock_parser_gets_right_we_do(operator):
    name = seeds(f"^test_{operator}")[-1]
    results = list(misses(name))
    assert len(results) > 10 and not any(results), list(filter(None, results))
