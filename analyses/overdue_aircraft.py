"""An overdue aircraft: an invented incident.

Every place, track and figure here is invented. A helicopter has listened for the aircraft's beacon
around the last radar fix and heard nothing, and two teams and a drone have looked. Where should
the next team go? That depends on whether we allow that the beacon may be dead.
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from analyses._reporting import begin, console, destination, number_table, say
from tableball import search

INCIDENT = Path(__file__).with_suffix("")

begin(__doc__)
doubting = search.run(INCIDENT / "plan.toml")
with TemporaryDirectory() as scratch:
    plan = shutil.copytree(INCIDENT, Path(scratch, "incident")) / "plan.toml"
    plan.write_text(plan.read_text().replace("works = 0.6", "works = 1"))
    trusting = search.run(plan)

table = number_table(["segment"], ["prior", "beacon works", "hours", "may be dead", "hours"])
rankings = [result.ranking.set_index("name") for result in (trusting, doubting)]
for name, prior in rankings[1].prior_poa.items():
    figures = [f for r in rankings for f in (f"{r.poa[name]:.1%}", f"{r.hours[name]:.1f}")]
    table.add_row(name, f"{prior:.1%}", *figures)
console.print(table)

works = doubting.sensors["beacon"].posterior["works"].mean()
onward = " and ".join(assignment.name for assignment in trusting.assignments)
say(
    f"If we trust the beacon, the search so far had a {trusting.cumulative_pos:.0%} chance of "
    f"success, and the next team goes to {onward}. If it may be dead, that "
    f"chance is {doubting.cumulative_pos:.0%}. The silence lowers the probability that it works "
    f"from 60% to {works:.0%}, and the team goes back to {doubting.ranking.name[1]}."
)
search.write(trusting, destination("overdue_aircraft_trusting"))
search.write(doubting, destination("overdue_aircraft"))
