"""The diagnostic test.

A patient has a migraine, glaucoma or hypertension. An MRI all but rules out glaucoma, and a blood
test speaks against hypertension. Neither settles the matter, but their likelihoods multiply.
"""

import tableball as tb
from analyses._reporting import begin, compare, save, say
from models import diagnosis, screening

begin(__doc__)
steps = {
    "MRI": {"tests": ("MRI",)},
    "blood test": {"tests": ("blood test",)},
    "both": {"tests": ("MRI", "blood test")},
}
plot = compare(diagnosis, steps).plot(prior=tb.solve(diagnosis.model(), power=0))
save(plot, "diagnosis", "Three diseases: exact bars, MCMC dots")

say(
    "Screening: 1% of people are ill. The test finds 90% of them, and flags 5% of the healthy too. "
    "After one positive, a person is still probably healthy."
)
steps = {"one positive": {"results": (1,)}, "two positives": {"results": (1, 1)}}
plot = compare(screening, steps).plot(prior=tb.solve(screening.model(), power=0))
save(plot, "screening", "The screening test: exact bars, MCMC dots")
