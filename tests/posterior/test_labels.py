"""Choosing by label and by expression, and updating the elements that labels name."""

import arviz as az
import pymc as pm
import pytest
from scipy import stats

import tableball as tb

ARMS = {"arm": ["a", "b", "c"]}


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords=ARMS) as model:
        rate = pm.Beta("rate", 1, 1, dims="arm")
        visits = pm.Data("visits", [40, 40, 40], dims="arm")
        pm.Binomial("sales", visits, rate, observed=[2, 9, 5], dims="arm")
    return model


@pytest.fixture(scope="module")
def post(model):
    return tb.solve(model)


def test_sel_takes_labels_lists_and_slices(post):
    one, some = post["rate"].sel(arm="b"), post["rate"].sel(arm=["c", "a"])
    assert (one.name, one.shape) == ("rate[b]", ())
    assert one.cdf(0.2) == pytest.approx(stats.beta.cdf(0.2, 10, 32))
    assert some.coords["arm"].tolist() == ["c", "a"]
    assert some.mean() == pytest.approx([6 / 42, 3 / 42])
    assert some.sel(arm="a").mean() == pytest.approx(3 / 42)
    assert post["rate"].sel(arm=slice("b", "c")).mean() == pytest.approx([10 / 42, 6 / 42])


def test_sel_names_what_there_is(post):
    with pytest.raises(KeyError, match=r"labels of arm: \['a', 'b', 'c'\]"):
        post["rate"].sel(arm="d")
    with pytest.raises(KeyError, match="its dims are"):
        post["rate"].sel(group="a")


def test_an_expression_has_a_marginal_and_keeps_its_dims(model, post):
    rate = model["rate"]
    assert post[rate[1] - rate[0]].mean() == pytest.approx(7 / 42)
    assert post[100 * rate].sel(arm="c").mean() == pytest.approx(600 / 42)
    assert post[rate[::-1]].dims == ("expression_dim_0",)
    with pytest.raises(ValueError, match="observed"):
        post[model["sales"] + 1]


@pytest.mark.parametrize("function", [az.summary, az.ess, az.hdi, az.loo, az.plot_trace])
def test_arviz_is_told_to_take_draws(post, function):
    with pytest.raises((TypeError, KeyError), match=r"pass post\.sample\(\)"):
        function(post)


def test_repeated_labels_update_the_same_elements(post):
    day = {"visits": [10, 20, 0], "sales": [1, 3, 0]}
    later = post.update(day, ARMS).update(day, ARMS)
    assert later["rate"].mean() == pytest.approx([5 / 62, 16 / 82, 6 / 42])
    predicted = stats.betabinom.logpmf([1, 3], [10, 20], [4, 13], [48, 49]).sum()
    assert later.log_predictive == pytest.approx(predicted)
    with pytest.raises(tb.NoExactSolution, match="repeat all their labels"):
        later.update(day)


def test_labels_in_another_order_carry_their_rows_with_them(post):
    later = post.update({"visits": [20, 0, 10], "sales": [3, 0, 1]}, {"arm": ["b", "c", "a"]})
    assert later["rate"].mean() == pytest.approx([4 / 52, 13 / 62, 6 / 42])


def test_another_order_is_refused_for_data_with_no_dims():
    with pm.Model(coords=ARMS):
        rate = pm.Beta("rate", 1, 1, dims="arm")
        pm.Binomial("sales", pm.Data("visits", [9, 9, 9]), rate, observed=[1, 2, 3], dims="arm")
        post = tb.solve()
    with pytest.raises(ValueError, match="in the model's order"):
        post.update({"visits": [5, 6, 7], "sales": [1, 0, 0]}, {"arm": ["c", "b", "a"]})


@pytest.mark.parametrize("labels", [["a", "b", "d"], ["a", "a", "b"]])
def test_other_labels_are_other_elements(post, labels):
    with pytest.raises(tb.NoExactSolution, match="latent variable for each row"):
        post.update({"visits": [1, 1, 1], "sales": [1, 0, 0]}, {"arm": labels})


def test_one_row_is_not_spread_over_all_the_labels(post):
    with pytest.raises(ValueError, match="1 rows, and arm has 3 labels"):
        post.update({"visits": [10], "sales": [1]}, ARMS)


def test_a_hierarchy_updates_as_if_solved_at_once():
    def schools(*batches):
        with pm.Model(coords=ARMS) as model:
            theta = pm.Normal("theta", pm.Normal("mu"), pm.HalfNormal("tau"), dims="arm")
            for number, y in enumerate(batches):
                pm.Normal(f"y{number}", theta, [1, 2, 3], observed=y, dims="arm")
        return tb.solve(model)

    first, second = [1.0, -1.0, 4.0], [2.0, 0.0, 1.0]
    updated, at_once = schools(first).update({"y0": second}, ARMS), schools(first, second)
    assert updated["theta"].mean() == pytest.approx(at_once["theta"].mean(), abs=1e-6)
    assert updated.log_evidence == pytest.approx(at_once.log_evidence)
