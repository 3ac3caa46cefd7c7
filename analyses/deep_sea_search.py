"""A freighter lost in deep water: an invented incident.

Every place, track and figure here is invented. Drifting the debris backwards points to two patches
of seabed. A ship has listened for the recorder's beacon over the likelier one, and run sonar lanes
over the other. Should the sonar now go where the beacon was not heard?
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from analyses._reporting import begin, console, destination, number_table, say
from tableball import search
from tableball.search import units
from tableball.search.positions import position

INCIDENT = Path(__file__).with_suffix("")

begin(__doc__)
doubting = search.run(INCIDENT / "plan.toml")
with TemporaryDirectory() as scratch:
    plan = shutil.copytree(INCIDENT, Path(scratch, "incident")) / "plan.toml"
    plan.write_text(plan.read_text("utf-8").replace("works = 0.7", "works = 1"), "utf-8")
    trusting = search.run(plan)

table = number_table(["beacon", "search next", "about"], ["area", "hours", "POS"])
for label, result in {"works": trusting, "may be dead": doubting}.items():
    for name, shape, hours, pos in result.assignments[:3]:
        middle = result.projection.to_degrees(np.array(shape.point_on_surface().coords[0]))
        area = units.area(shape.area, "nm")
        table.add_row(label, name, position(*middle), area, f"{hours:.1f}", f"{pos:.1%}")
    table.add_section()
console.print(table)

works = doubting.sensors["beacon"].posterior["works"].mean()
say(
    f"If we trust the beacon, the search so far had a {trusting.cumulative_pos:.0%} chance of "
    f"success. If it may be dead, that chance is {doubting.cumulative_pos:.0%}, and the silence "
    f"lowers the probability that it works from 70% to {works:.0%}. The sonar then goes back over "
    f"the seabed where nothing was heard, with a {doubting.next_pos:.0%} chance in "
    f"{doubting.plan.next.hours:g} hours."
)
search.write(trusting, destination("deep_sea_search_trusting"))
search.write(doubting, destination("deep_sea_search"))
