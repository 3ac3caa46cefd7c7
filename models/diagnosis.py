"""The diagnostic test.

Which of three diseases causes the headache? Each test's result is likelier under some diseases
than under others, and the tests are independent once the disease is known.
"""

import numpy as np
import pymc as pm
from scipy import stats

DISEASES = ["migraine", "glaucoma", "hypertension"]
PRIOR = [0.4, 0.3, 0.3]
LIKELIHOOD = {  # the probability of the patient's result, under each disease
    "MRI": [1.0, 0.05, 1.0],
    "blood test": [0.6, 1.0, 0.1],
}


def model(tests=("MRI", "blood test")):
    """Model the disease, given the results of the named `tests`."""
    with pm.Model(coords={"candidate": DISEASES, "test": tests}) as diagnosis:
        prior = pm.Data("prior", PRIOR, dims="candidate")
        rows = [LIKELIHOOD[test] for test in tests]
        likelihood = pm.Data("likelihood", rows, dims=("test", "candidate"))

        disease = pm.Categorical("disease", p=prior)
        pm.Bernoulli("result", p=likelihood[:, disease], observed=[1] * len(tests), dims="test")
    return diagnosis


def closed_form(tests=("MRI", "blood test")):
    """Multiply the prior by each test's likelihood, and normalise."""
    joint = PRIOR * np.prod([LIKELIHOOD[test] for test in tests], axis=0)
    return {"disease": stats.rv_discrete(values=(range(3), joint / joint.sum())).freeze()}
