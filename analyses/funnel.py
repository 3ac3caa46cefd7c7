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
    model = centred_schools()
    post = tb.solve(model)
    with console.status("Sampling"):
        runs = {
            f"centred, seed {seed}": pm.sample(
                model=model, chains=4, cores=1, random_seed=seed, quiet=True
            )
            for seed in range(5)
        }
        runs["non-centred"] = run_mcmc(eight_schools())

    limits = [0.25, 0.5, 1, 2]
    table = number_table([""], [*(f"tau < {limit}" for limit in limits), "check"])
    table.add_row("exact", *(f"{p:.1%}" for p in post["tau"].cdf(limits)), end_section=True)
    for label, run in runs.items():
        shares = [(run.posterior["tau"].values < limit).mean() for limit in limits]
        # The two forms share the posterior of mu and tau.
        verdict = tb.check(run, post, var_names=["mu", "tau"]).verdict
        table.add_row(label, *(f"{share:.1%}" for share in shares), verdict)
    console.print(table, "")

    say("The full report on the first run:")
    report = tb.check(runs["centred, seed 0"], post)
    console.print(str(report), end="\n\n", soft_wrap=True)
    save(tb.plot_check(report, ["tau"]), "funnel", "Centred eight schools: NUTS against the truth")
