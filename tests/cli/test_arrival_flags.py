"""`--rate` and its budget, as users type them."""

import pytest

from backbench.cli.arrival_flags import with_rates
from backbench.errors import BackbenchError
from backbench.records.schema import Selection


def test_the_flags_become_keys_that_a_record_keeps():
    selection = with_rates(Selection(), ["50", "MAX", "50.0", "0.5"], 20)
    keys = Selection.model_validate_json(selection.model_dump_json()).scenario_keys
    assert keys == {"throughput.rate_per_s": [50, "max", 0.5], "throughput.max_latency_ms": 20}
    assert with_rates(Selection(), None, 20) == Selection()


@pytest.mark.parametrize("text", ["0", "-5", "nan", "inf", "fast", "", "1,500"])
def test_a_bad_rate_is_refused_by_its_flag(text):
    with pytest.raises(BackbenchError, match=r"--rate: found .*a rate is a number"):
        with_rates(Selection(), [text], None)
