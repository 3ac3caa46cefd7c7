"""Time ``tableball search`` on a large incident, from its GPX files to its output.

The map has 2,000 by 2,000 cells and three scenarios, and each track has 2,000 points. Each run is a
fresh process, so the figures include start-up, and the memory is that process's peak.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks._timing import describe_machine
from tests.search.incidents import Incident, box, walk

POINTS, STEP_M = 2000, 8
SENSORS = [{"name": "eyes", "sweep_width_cv": 0.4}, {"name": "voice", "works": 0.6}]


def wander(rng):
    """Return a meandering walk that starts within a few kilometres of the middle."""
    heading = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.1, POINTS).cumsum()
    steps = STEP_M * np.column_stack([np.cos(heading), np.sin(heading)])
    return rng.normal(0, 8000, 2) + steps.cumsum(axis=0)


def cost(plan):
    """Return the seconds and the gigabytes that the command takes."""
    command = [Path(sys.executable).with_name("tableball"), "search", plan, "--out", plan.parent]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The command failed.")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return time.perf_counter() - start, usage.ru_maxrss * bytes_per_unit / 1e9


def main():
    """Print the cost with 100 tracks, with 1,000, with doubt about the sensors, and in lines."""
    print(describe_machine("numpy", "rasterio", "shapely"))
    rng = np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        incident = Incident(Path(folder))
        sorties = [
            walk(incident.gpx(wander(rng), name=f"{n}.gpx"), name=str(n), searchers=1 + n % 3)
            for n in range(1000)
        ]
        doubted = [sortie | {"sensor": SENSORS[n % 2]["name"]} for n, sortie in enumerate(sorties)]
        common = {
            "cell_m": 25,
            "map": {**incident.place, "width_m": 50_000, "height_m": 50_000},
            "scenario": [
                {"name": "rings", **incident.place, "rings_m": [1100, 3100, 5800, 18300]},
                incident.normal(3000),
                {"name": "wood", "polygons": incident.polygons({"wood": box(0, 0, 9000, 7000)})},
            ],
        }
        first = None
        for label, plan in {
            "100 tracks": {"sortie": sorties[:100]},
            "1,000 tracks": {"sortie": sorties},
            "100 tracks, 2 sensors in doubt": {"sortie": doubted[:100], "sensor": SENSORS},
            "100 tracks, 1 searcher each": {
                "sortie": [s | {"searchers": 1} for s in sorties[:100]]
            },
            "100 tracks, 20 abreast": {"sortie": [s | {"searchers": 20} for s in sorties[:100]]},
        }.items():
            seconds, gigabytes = cost(incident.write(**common, **plan))
            first = first or seconds
            print(f"{label:32} {seconds:5.1f} s ({seconds / first:.1f}×) {gigabytes:5.2f} GB")


if __name__ == "__main__":
    main()
