"""The front of a search's finalists."""

from backbench.jobs.optimize.acceptance import front
from made_up_searches import result


def test_the_front_follows_the_speed_ups_that_are_shown():
    fp32, finer = result("fp32", 1, cosine=1.0), result("int8", 1.92, "finer", cosine=0.995)
    lower_median = result("int8", 2.1, cosine=0.989).replace(speedup=1.89)
    assert front([fp32, lower_median, finer], "latency") == [finer, fp32]


def test_the_front_for_memory_follows_the_peaks():
    fp32, small = result("fp32", 1, cosine=1.0), result("int8", 0.5, peak_rss_mib=40)
    assert front([fp32, small, result("fp16", 2, cosine=0.9995)], "memory") == [small, fp32]
