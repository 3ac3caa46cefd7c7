"""Timing for the benchmarks: rivals take turns in one run, so that their ratio means something."""

import os
import platform
import statistics
import time
from importlib.metadata import version


def median_seconds(*rivals, rounds=7):
    """Return each function's median duration, after one untimed call that warms its caches."""
    for rival in rivals:
        rival()
    durations = [[_seconds(rival) for rival in rivals] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*durations, strict=True)]


def describe_machine(*packages):
    """Say what the figures were measured on."""
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    hardware = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{hardware}; Python {platform.python_version()}, {versions}"


def _seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
