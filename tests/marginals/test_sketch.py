"""The curve that a marginal shows in a notebook."""

import re

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tableball as tb
from tableball.marginals.sketch import HEIGHT, MAX_SKETCHES


@pytest.fixture(scope="module")
def posterior():
    with pm.Model(coords={"state": ["<i>a", "b"]}) as model:
        pm.Gamma("x", np.arange(3, 13), 1)
        pm.Categorical("k", pm.Data("p", [0.25, 0.75], dims="state"))
    return tb.solve(model)


def outlines(html):
    for points in re.findall(r'points="(.*?)"', html):
        across, down = np.array([each.split(",") for each in points.split()[1:-1]], float).T
        yield across, 1 - down / HEIGHT


def test_each_curve_is_the_density_over_its_own_ticks(posterior):
    pictures = re.findall(r"<svg.*?</svg>", html := posterior["x"]._repr_html_())
    assert len(pictures) == MAX_SKETCHES
    assert "of 10 elements" in html
    for shape, picture in enumerate(pictures, start=3):
        [(across, heights)] = outlines(picture)
        ticks = np.array(re.findall(r'<text x="([\d.]+)" y="[\d.]+">(.*?)<', picture), float)
        x = np.polyval(np.polyfit(*ticks.T, 1), across)
        density = stats.gamma(shape).pdf
        assert_allclose(heights, density(x) / density(shape - 1), atol=0.01)


def test_states_are_bars_whose_labels_stay_text(posterior):
    html = posterior["k"]._repr_html_()
    [(_, heights)] = outlines(html)
    assert_allclose(heights[1::4], [1 / 3, 1], atol=0.01)
    assert "<i>" not in html
    assert "&lt;i&gt;a</text>" in html
