"""The file of timings that builds share. TensorRT-RTX has none, so the builder is a double."""

from pathlib import Path

from backbench_runners.tensorrt.timing_cache import TimingCache


class Timings(set):
    def serialize(self):
        return bytes(sorted(self))

    def combine(self, other, ignore_mismatch):
        assert not ignore_mismatch
        self.update(other)


class Config:
    create_timing_cache = Timings

    def set_timing_cache(self, cache, ignore_mismatch):
        self.timings = cache
        return not ignore_mismatch

    def get_timing_cache(self):
        return self.timings


def begin(gpu="first"):
    cache, config = TimingCache(Path(), gpu), Config()
    return cache.attach(config), config.timings, lambda: cache.save(config)


def test_builds_that_overlap_keep_each_others_timings():
    builds = [begin(), begin()]
    for kernel, (was_warm, timings, save) in enumerate(builds):
        assert not was_warm
        timings.add(kernel)
        save()
    assert begin()[:2] == (True, {0, 1})
    assert begin("second")[:2] == (False, set())
    (file,) = Path().glob("*.timings")
    file.write_bytes(file.read_bytes()[:-1])
    assert begin()[:2] == (False, set())
