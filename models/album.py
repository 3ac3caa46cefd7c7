"""The album.

Of 200 photos, each shows a cat or a dog, indoors or outdoors. We pick one at random and see the
animal. Where was it taken?
"""

import numpy as np
import pymc as pm
from scipy import stats

ANIMALS, PLACES = ["cat", "dog"], ["indoors", "outdoors"]
PHOTOS = np.array([[72, 18], [44, 66]])  # a row for each animal


def model(seen="cat"):
    """Model the place, given the animal that is `seen`."""
    with pm.Model(coords={"setting": PLACES, "kind": ANIMALS}) as album:
        in_place = PHOTOS.sum(axis=0)
        shares = pm.Data("shares", in_place / in_place.sum(), dims="setting")
        kinds = pm.Data("kinds", (PHOTOS / in_place).T, dims=("setting", "kind"))

        place = pm.Categorical("place", p=shares)
        pm.Categorical("animal", p=kinds[place], observed=ANIMALS.index(seen))
    return album


def closed_form(seen="cat"):
    """Count within that animal's row."""
    indoors, outdoors = PHOTOS[ANIMALS.index(seen)]
    return {"place": stats.bernoulli(outdoors / (indoors + outdoors))}
