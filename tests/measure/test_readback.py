from backbench.measure.readback import shares
from backbench_runners.protocol import Kernel


def test_shares_weigh_kernels_by_their_work():
    kernels = [Kernel(device="cpu", precision="fp32", macs=10)] * 9
    found, _ = shares(
        [*kernels, Kernel(device="cuda", precision="int8", macs=910)], "cuda", "fp32", None
    )
    assert (found.ran_device, found.device_share) == ("cuda", 0.91)
    assert (found.ran_precision, found.precision_share) == ("int8", 0.09)


def test_a_hidden_precision_is_unknown():
    found, _ = shares([Kernel(device="npu", precision=None, macs=None)], "npu", "int8", 100)
    assert (found.device_share, found.ran_precision, found.precision_share) == (1, None, None)
