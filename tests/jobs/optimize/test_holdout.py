from collections import Counter
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from backbench.jobs.optimize.holdout import halved, unseen
from backbench.jobs.optimize.shortlist import front
from backbench.scenario.cases import Sample


def labelled(labels, shape="one"):
    return [
        Sample(f"{shape}{at}", True, dict, [SimpleNamespace(class_index=label)], [f"row{at}"])
        for at, label in enumerate(labels)
    ]


def rows(samples):
    return [sample.example_keys[0] for sample in samples]


@given(st.lists(st.sampled_from([0, 1, 2, None]), max_size=40), st.integers(0, 9))
def test_the_halves_share_no_sample_and_keep_the_labels_shares(labels, seed):
    halves = halved(samples := labelled(labels), seed)
    assert sorted(rows(halves.searched + halves.held_out)) == sorted(rows(samples))
    assert len(halves.held_out) - len(halves.searched) in (0, 1)
    searched = Counter(sample.examples[0].class_index for sample in halves.searched)
    assert all(abs(2 * searched[label] - count) <= 1 for label, count in Counter(labels).items())
    assert rows(halved(labelled(labels, "another"), seed).searched) == rows(halves.searched)


def test_every_held_out_example_is_judged_at_another_shape():
    halves = halved(labelled([0, 1] * 16), 0)
    longer = unseen(labelled([0, 1] * 16, "longer"), halves.searched)
    assert sorted(rows(longer)) == sorted(rows(halves.held_out))
    eights = ([f"row{start + at}" for at in range(8)] for start in range(0, 32, 8))
    batches = [Sample(keys[0], True, dict, example_keys=keys) for keys in eights]
    judged = {key for batch in unseen(batches, halves.searched) for key in batch.example_keys}
    assert judged.issuperset(rows(halves.held_out))
    from_files = [Sample("npz", True, dict)]
    assert unseen(from_files, halves.searched) == from_files


def test_a_repeated_sample_is_in_one_half_only():
    samples = labelled([0, 1, 0, 1])
    halves = halved(samples * 3, 0)
    assert sorted(rows(halves.searched + halves.held_out)) == rows(samples)


@given(st.sets(st.tuples(st.integers(0, 5), st.integers(0, 5))))
def test_the_front_holds_just_the_points_that_no_other_beats(points):
    def is_beaten(point):
        return any(p != point and p[0] <= point[0] and p[1] <= point[1] for p in points)

    expected = sorted(point for point in points if not is_beaten(point))
    assert front(list(points), lambda p: p[0], lambda p: p[1]) == expected
