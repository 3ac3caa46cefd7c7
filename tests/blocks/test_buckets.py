"""Bucket elimination against the full joint table, on random graphs."""

import numpy as np
import pytest
from scipy import special, stats

from tableball import limits
from tableball.blocks.tables import buckets
from tableball.blocks.tables.buckets import BucketTree

VERTICES, MEMBERS, BATCH = 7, 2, 3


@pytest.fixture(params=["whole", "by sides"])
def by_sides(request, monkeypatch):
    if request.param == "by sides":
        monkeypatch.setattr(buckets, "LARGE_BUCKET", 1)
        monkeypatch.setattr(buckets, "MAX_SIDES_SHARE", 0.99)
    return request.param == "by sides"


def random_problem(seed, batch, strength=1):
    """Return a tree, its tables, and their sum by each vertex, member and point."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 5, VERTICES).tolist()
    scopes = [tuple(rng.choice(VERTICES, 2, replace=False).tolist()) for _ in range(12)]
    scopes += [(5, 0, 3), *((vertex,) for vertex in range(VERTICES))]
    tables, joint = [], np.zeros((*sizes, MEMBERS, batch))
    states = np.indices(sizes)
    for scope in scopes:
        shape = [sizes[vertex] for vertex in scope]
        table = strength * rng.normal(size=(*shape, MEMBERS, rng.choice([1, batch])))
        table[rng.random(table.shape) < 0.1] = -np.inf
        table[(0,) * len(scope)] = 0.0  # so that one joint state is possible
        tables.append(table)
        joint += table[tuple(states[list(scope)])]
    return BucketTree(sizes, scopes), tables, joint


def forward(tree, tables):
    with np.errstate(divide="ignore"):
        return tree.forward(tables, keep=True)


@pytest.mark.parametrize("strength", [1, 1000])  # at the greater, two sides would underflow
@pytest.mark.parametrize("seed", range(8))
def test_log_mass_and_the_marginal_of_every_table(seed, strength, by_sides):
    tree, tables, joint = random_problem(seed, BATCH, strength)
    before, axes = [table.copy() for table in tables], tuple(range(VERTICES))
    log_mass, products = forward(tree, tables)
    np.testing.assert_allclose(log_mass, special.logsumexp(joint, axes), atol=1e-10)
    if strength == 1:
        assert any(len(product.sides) == 2 for product in products.values()) == by_sides
        assert sum(p.cells for p in products.values()) <= tree.kept_cells * MEMBERS * BATCH
    probabilities, unchecked = special.softmax(joint, axes), set(tree.scopes)
    for belief in tree.beliefs(products):
        for scope in [s for s in unchecked if tree.bucket_of(s) == belief.clique[0]]:
            expected = np.einsum(probabilities, [*axes, ...], [*scope, ...])
            found = np.broadcast_to(tree.marginal(belief, scope), expected.shape)
            np.testing.assert_allclose(found, expected, atol=1e-11)
            unchecked.remove(scope)
    assert not unchecked
    assert all(map(np.array_equal, tables, before))


@pytest.mark.parametrize("seed", range(3))
def test_draws_follow_the_joint_table(seed, by_sides, monkeypatch):
    tree, tables, joint = random_problem(seed, batch=1, strength=0.5)
    _, products = forward(tree, tables)
    count = 20_000
    drawn = tree.draw(products, MEMBERS, count, np.random.default_rng(0))
    for member in range(MEMBERS):
        expected = count * special.softmax(joint[..., member, 0]).ravel()
        cells = np.ravel_multi_index(drawn[:, member], tree.sizes)
        counts, common = np.bincount(cells, minlength=len(expected)), expected > 5
        assert not counts[expected == 0].any()
        common[expected.argmax()] = False  # so that the pool of the others is never empty
        pooled = [np.r_[x[common], x[~common].sum()] for x in (counts, expected)]
        assert stats.chisquare(*pooled).pvalue > 1e-4

    at_once = tree.draw(products, MEMBERS, 50, np.random.default_rng(1))
    monkeypatch.setattr(limits, "MEMORY_BYTES", 20_000)  # too little to multiply two sides out
    assert (tree.draw(products, MEMBERS, 50, np.random.default_rng(1)) == at_once).all()


@pytest.mark.parametrize("strength", [1, 15, 40, 1000])  # from no scaling, to none that will do
@pytest.mark.parametrize("seed", range(8))
def test_one_member_at_one_point_keeps_its_small_probabilities(seed, strength, by_sides):
    tree, tables, joint = random_problem(seed, 1, strength)
    log_mass, products = forward(tree, [table[..., :1, :] for table in tables])
    logs = joint[..., 0, 0]
    assert log_mass.item() == pytest.approx(special.logsumexp(logs), rel=1e-13, abs=1e-12)
    for belief in tree.beliefs(products, of_tables=False):
        expected = np.einsum(special.softmax(logs), range(VERTICES), belief.clique[:1])
        found = tree.marginal(belief, belief.clique[:1]).ravel()
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-200)


def test_a_state_that_is_too_rare_for_a_float_can_come_back():
    """Half of a chain of copies is evidence against the second state, and the rest is for it."""
    copy = np.where(np.eye(2), 0.0, -np.inf)[..., None, None]
    evidence = [np.array([0.0, x])[:, None, None] for x in np.repeat([-50.0, 50.0], 20)]
    scopes = [(v, v + 1) for v in range(39)] + [(v,) for v in range(40)]
    log_mass, _ = forward(BucketTree([2] * 40, scopes), [copy] * 39 + evidence)
    assert log_mass.item() == pytest.approx(np.log(2))
