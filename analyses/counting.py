"""Probability by counting.

A table gives a probability exactly. A sampler gives it by counting, and a condition by discarding
draws first, so the answer is only as good as the number of draws that are kept and that hit.
"""

from rich.table import Table as Listing

import tableball as tb
from analyses._reporting import SEED, begin, console, say
from models import album, screening, weekend
from tableball.forms import CannotAnswer, Table


def count(title, table, event, sizes, given=None):
    """Print a probability from the table, and then as counted from ever more draws."""
    listing = Listing("from", "answer", title=title)
    listing.add_row("the table", str(table.condition(given).prob(event)))
    sampler = table.to_sampler().condition(given)
    for draws in sizes:
        listing.add_row(f"{draws:,} draws", str(sampler.prob(event, draws=draws, random_seed=SEED)))
    console.print(listing, "")


def any_rain(days):
    """Say whether it rains on either day."""
    return (days["saturday"] == "rain") | (days["sunday"] == "rain")


begin(__doc__)
days = tb.solve(weekend.model()).to_table()
count("The weekend: P(any rain)", days, any_rain, [10, 1000])
try:
    days.to_point().prob(any_rain)
except CannotAnswer as refusal:
    say(f"The best guess is {days.to_point()}. But {refusal}.")

photos = Table(album.PHOTOS, animal=album.ANIMALS, place=album.PLACES)
indoors = {"place": "indoors"}
count("The album: P(indoors given cat)", photos, indoors, [100, 10_000], given={"animal": "cat"})
say(f"The PyMC model gives {tb.solve(album.model()).to_table().prob(indoors)}.")

test = Table([[0.95, 0.05], [0.1, 0.9]], health=["healthy", "ill"], result=["negative", "positive"])
for prevalence in (0.01, 0.0001):
    people = tb.solve(screening.model(prevalence=prevalence), power=0).to_table() * test
    title = f"Screening, with 1 in {1 / prevalence:,.0f} ill: P(ill given positive)"
    count(title, people, {"health": "ill"}, [10_000, 1_000_000], given={"result": "positive"})
say(
    "Of 10,000 people about 500 test positive either way. When the illness is rare, only about one "
    "of them has it: many draws are kept, but there are too few hits."
)
