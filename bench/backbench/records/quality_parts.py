"""The parts of a row that say how good a case's outputs are."""

from backbench.records.record import Record


class Accuracy(Record):
    cosine: float | None = None
    """The cosine similarity with the reference, for the worst output."""
    sqnr_db: float | None = None
    """The ratio of the reference's power to the error's, for the worst output."""
    max_abs_err: float | None = None
    """The largest absolute difference from the reference."""
    reference: str | None = None
    """What the outputs were compared with."""
    accuracy_samples: int | None = None
    """How many samples were compared."""
    unjudged_outputs: str | None = None
    """The outputs that the figures leave out. `reason` says why."""
    padding_left_out: bool | None = None
    """Whether the figures leave out padded positions. Older records judged those too."""
    min_cosine: float | None = None
    """The gate on `cosine`, if there is one."""
    min_sqnr_db: float | None = None
    """The gate on `sqnr_db`, if there is one."""
    required: bool = False
    """Whether a miss of the gate fails the run."""


class TaskScore(Record):
    """How well a case does its model's task, beside the reference on the same samples."""

    task_metric: str | None = None
    """What the task is scored by: `accuracy`, `agreement`, `neighbour_overlap`, `ssim`,
    `perplexity`, or your own `MODULE:FUNCTION`."""
    task_score: float | None = None
    """The case's score."""
    task_reference_score: float | None = None
    """The reference's score on the same samples."""
    task_drop: float | None = None
    """How much worse the case scores than the reference, paired by sample. Above 0 is worse, and
    0.01 is one point. For perplexity it is the relative rise."""
    task_drop_lo: float | None = None
    task_drop_hi: float | None = None
    max_drop: float | None = None
    """The gate on `task_drop`, if there is one."""
    agreement: float | None = None
    """The share of top classes or top tokens that are the reference's."""
    psnr_db: float | None = None
    """The peak signal-to-noise ratio of an image, against the reference's."""
    task_samples: int | None = None
    """How many samples both are scored on."""
    task_samples_hash: str | None = None
    """A hash of those samples and their labels. Scores are compared only where it is equal."""
    cut_samples: int | None = None
    """How many of the judged samples were cut to fit the shape. Null unless the data is raw."""
