"""Four forms of a distribution.

Cats and dogs scatter about two centres in a plane. Code can hold that as a point, a table, a few
parameters or a sampler. We ask each how much lies in a box, and how much of that is cat.
"""

from rich.table import Table

import tableball as tb
from analyses import _pets
from analyses._reporting import SEED, begin, console, save, say
from models import cats_and_dogs
from tableball.forms import CannotAnswer

BOXES = {
    "A box on the cats": {"x": slice(-1.25, -0.25), "y": slice(-1, 0)},
    "A box far from both": {"x": slice(-2.25, -1.25), "y": slice(0.75, 1.75)},
}

begin(__doc__)
forms = _pets.four_forms(width=0.25, draws=10_000, seed=SEED)
model = cats_and_dogs.model()
post = tb.solve(model)
for title, box in BOXES.items():
    table = Table("form", "P(box)", "P(cat given box)", title=title, show_lines=True)
    for row in _pets.answers(forms, box):
        table.add_row(*row)
    from_model = post.to_sampler().run(1_000_000, SEED)
    cats = from_model.condition(box).prob(animal="cat")
    table.add_row("the PyMC model", str(from_model.prob(box)), str(cats))
    console.print(table, "")

mode, centre = forms["point"], {"x": 0.05, "y": 0.05}
say(
    f"The point, ({mode['x']:.4f}, {mode['y']:.4f}), keeps no trace of the dog. One normal peaks "
    f"between the two animals, with a density of {forms['one normal'].density(centre):.3f} where "
    f"the truth is {_pets.PETS.density(centre):.3f}. Draws fit any shape, but few land far out."
)
try:
    post.to_table(edges=100_000)
except CannotAnswer as refusal:
    say(f"A table grows as the product of its axes. With 100,000 cells a side, {refusal}.")
figure = _pets.draw(forms, BOXES.values())
save(figure, "four_forms", "Cats and dogs in four forms, with the true contours and the two boxes")
