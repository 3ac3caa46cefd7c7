"""The checks that follow MCMC find one bad element among many."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import signal

import tableball as tb


def shifted(draws):
    return draws + np.array([[0], [0], [0], [0.6]])


def wider(draws):
    return draws * [[1], [1], [1], [2.5]]


def sticky(draws):
    return signal.lfilter([1], [1, -0.9], draws)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [(shifted, "rhat statistic"), (wider, "rhat statistic"), (sticky, "effective sample size")],
)
def test_one_bad_element_of_a_long_variable_is_reported(spoil, complaint, monkeypatch, caplog):
    draws = np.random.default_rng(0).normal(size=(4, 1000, 30, 10))
    posterior = xr.Dataset({"x": (("chain", "draw", "row", "column"), draws)})
    run = xr.DataTree.from_dict({"posterior": posterior})
    monkeypatch.setattr(pm, "sample", lambda **_: run)
    caplog.set_level("INFO", logger="pymc")
    with pm.Model():
        pm.Normal("x", shape=(30, 10))
        tb.sample(route="mcmc")
        assert complaint not in caplog.text
        draws[:, :, 17, 3] = spoil(draws[:, :, 17, 3])
        assert tb.sample(route="mcmc")["posterior"]["x"].shape == draws.shape
    assert complaint in caplog.text
