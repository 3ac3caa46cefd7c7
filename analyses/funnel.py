"""The funnel.

In the centred form of the eight-schools model, a small tau squeezes every school's effect against
mu. NUTS cannot follow the posterior into that neck, so its draws leave out the very case that the
schools do not differ. The exact posterior shows how much is missing.
"""

import pymc as pm

import tableball as tb
from analyses._reporting import begin, console, number_table, run_mcmc, save, say
from analyses.real_models import EFFECTS, ERRORS, eight_schools


def centred_schools():
    """Model the schools' effects as draws from one population, in the centred form."""
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, dims="school")
        pm.Normal("effect", theta, ERRORS, observed=EFFECTS, dims="school")
    return model


if __name__ == "__main__":
    begin(__doc__)
    post = tb.solve(centred_schools())
    with console.status("Sampling both forms"):
        centred, non_centred = run_mcmc(centred_schools()), run_mcmc(eight_schools())

    table = number_table(["quantity"], ["exact", "centred MCMC", "non-centred MCMC"])
    for limit in (0.25, 0.5, 1, 2, 5):
        shares = [(run.posterior["tau"].values < limit).mean() for run in (centred, non_centred)]
        table.add_row(f"P(tau < {limit})", *(f"{p:.1%}" for p in [post["tau"].cdf(limit), *shares]))
    console.print(table, "")

    report = tb.check(centred, post)
    console.print(str(report), end="\n\n", soft_wrap=True)
    # The two forms share the posterior of mu and tau.
    verdict = tb.check(non_centred, post, var_names=["mu", "tau"]).verdict
    say(f"The same check on mu and tau from the non-centred form: {verdict}.")
    save(tb.plot_check(report, ["tau"]), "funnel", "Centred eight schools: NUTS against the truth")
