"""Keys, frames and the flood fill, against sets of tuples and finite differences."""

from itertools import product

import numpy as np
import pytest

from tableball.errors import NotConverged
from tableball.integrate.lattice.frames import Frame, log_partition
from tableball.integrate.lattice.keys import MAX_INDEX, indices_of, keys_of, neighbours_of
from tableball.integrate.lattice.patches import flood_fill


@pytest.mark.parametrize("dimensions", [2, 3, 4])
def test_keys_name_every_node_in_reach_and_its_neighbours(dimensions):
    indices = np.transpose(list(product([-MAX_INDEX, -1, 0, 7, MAX_INDEX], repeat=dimensions)))
    keys = keys_of(indices)
    np.testing.assert_array_equal(indices_of(keys, dimensions), indices)
    for sign, by_axis in zip([1, -1], neighbours_of(keys, dimensions), strict=True):
        for step, moved in zip(np.eye(dimensions, dtype=int), by_axis, strict=True):
            assert (indices_of(moved, dimensions) == indices + sign * step[:, None]).all()


@pytest.mark.parametrize("thickness", [1, 1e-3])
def test_a_frame_whitens_its_mode_and_knows_its_jacobian(thickness):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(3, 3)))[0] * [2, 1, thickness]
    frame, z = Frame.at(rng.normal(size=3), 0.0, basis), rng.normal(0, 5, (3, 1))

    def slopes(at):
        nudges = 1e-5 * np.eye(3)
        return (frame.to_free(at + nudges) - frame.to_free(at - nudges)) / 2e-5

    np.testing.assert_allclose(slopes(0) @ slopes(0).T, basis @ basis.T, atol=1e-8)
    np.testing.assert_allclose(frame.from_free(frame.to_free(z)), z)
    assert frame.log_jacobian(z) == pytest.approx(np.linalg.slogdet(slopes(z))[1], abs=1e-6)


def test_the_frames_share_every_point_out():
    frames = [Frame.at(np.array([x, 0]), 0.0, np.eye(2)) for x in (-5.0, 5.0)]
    shares = np.exp(log_partition(frames, np.array([[-5.0, 0, 5], [0, 100, 0]])))
    np.testing.assert_allclose(shares, [[1, 0.5, 0], [0, 0.5, 1]], atol=1e-8)


def slow_fill(log_density, dimensions, step, floor):
    """Return the log density at each node reached, taking one node at a time."""
    found, waiting = {}, [(0,) * dimensions]
    while waiting:
        if (node := waiting.pop()) not in found:
            found[node] = log_density(step * np.array(node))
            if found[node] > floor:
                unit = np.eye(dimensions, dtype=int)
                waiting += [tuple(node + move) for move in [*unit, *-unit]]
    return found


def fill(log_density, dimensions, step, depth):
    frame = Frame.at(np.zeros(dimensions), 0.0, np.eye(dimensions))
    return flood_fill(log_density, frame, step, keys_of(np.zeros((dimensions, 1))), 0.0, depth)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_fill_follows_a_curved_ridge(dimensions):
    def banana(z):
        return -(z[0] ** 2 + ((z[1:] - z[0] ** 2 / 2) ** 2).sum(axis=0)) / 2

    patch, slow = fill(banana, dimensions, 0.7, 12), slow_fill(banana, dimensions, 0.7, -12)
    nodes = map(tuple, indices_of(patch.keys, dimensions).T)
    assert dict(zip(nodes, patch.logs, strict=True)) == pytest.approx(slow)


def test_a_fill_that_would_leave_the_cube_of_keys_is_refused():
    frame = Frame.at(np.zeros(2), 0.0, np.eye(2))
    start = keys_of(np.array([[MAX_INDEX - 3], [0]]))
    with pytest.raises(NotConverged, match="reaches too far"):
        flood_fill(lambda z: -100 * z[1] ** 2, frame, 1.0, start, 0.0, 12)
