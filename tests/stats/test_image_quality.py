import numpy as np
import pytest

from backbench.stats.image_quality import psnr_db, ssim

REFERENCE = (np.arange(3 * 24 * 31).reshape(3, 24, 31) ** 2 // 97 % 256).astype(np.uint8)


# From scikit-image 0.26, with gaussian_weights=True and use_sample_covariance=False.
@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (REFERENCE // 32 * 32, (0.981018853263785, 23.301120596137967)),
        (255 - REFERENCE, (-0.9413696155773487, 4.615864104076719)),
        (np.roll(REFERENCE, 1, axis=2), (0.5226341989746007, 10.832777131287942)),
    ],
)
@pytest.mark.parametrize("scale", [1, 1 / 255])
def test_the_figures_are_those_of_scikit_image(image, expected, scale):
    arguments = image * scale, REFERENCE * scale, 255 * scale
    assert (ssim(*arguments), psnr_db(*arguments)) == pytest.approx(expected, rel=1e-9)


def test_equal_images_are_exactly_alike():
    assert (ssim(REFERENCE, REFERENCE, 255), psnr_db(REFERENCE, REFERENCE, 255)) == (1, 200)


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (11, 1)])
def test_the_window_shrinks_to_a_small_image(size):
    x, y = np.random.default_rng(0).random((2, *size))
    rows, columns = (np.arange(length) - length // 2 for length in size)
    window = np.exp(-(rows[:, None] ** 2 + columns**2) / (2 * 1.5**2)).ravel()
    mean_x, mean_y = (np.average(side.ravel(), weights=window) for side in (x, y))
    centred = np.stack([x.ravel() - mean_x, y.ravel() - mean_y])
    (var_x, covariance), (_, var_y) = centred * window @ centred.T / window.sum()
    brightness = (2 * mean_x * mean_y + 1e-4) / (mean_x**2 + mean_y**2 + 1e-4)
    structure = (2 * covariance + 9e-4) / (var_x + var_y + 9e-4)
    assert ssim(x[None], y[None], 1) == pytest.approx(brightness * structure)
