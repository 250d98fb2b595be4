"""The simplex's sets against their definitions, and the explorer's answers to a reader's edits."""

from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.path import Path
from scipy.special import entr, softmax
from scipy.stats import chi2

from umaxent.paper.simplex import PRESETS, Scene, System, geometry, svg
from umaxent.paper.simplex.explorer import Explorer

EDGES = [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0.5, 0.5, 0), (0.3, 0, 0.7), (0, 0.2, 0.8)]


def statistic(system, points):
    """Section 8.2's distance, from the variance of a beta distribution."""
    total = 0
    for channel, seen in zip(system.channels, system.seen, strict=True):
        mean = (seen.counts[0] + 1) / (system.n_samples + 2)
        total += (points @ channel[0] - mean) ** 2 * (system.n_samples + 3) / (mean * (1 - mean))
    return total


@pytest.fixture
def explorer():
    widget = Explorer()
    yield widget
    widget.close()


def test_figure_2_has_the_papers_points():
    scene = Scene.of(System())
    expected = {
        "uMaxEnt": [0.75, 0.125, 0.125],
        "program 6": [0.4375, 0.125, 0.4375],
        "dMaxEnt": [0.4375, 0.28125, 0.28125],
        "eq. 5, uniform prior": [0.45, 0.1, 0.45],
        "eq. 5, true prior": [0.9, 0.1, 0],
    }
    for name, p in expected.items():
        assert scene.points[name][0] == pytest.approx(p, abs=1e-7)
    ends = sorted(scene.sets["channel"].tolist())
    assert np.allclose(ends, [[0, 0.125, 0.875], [0.875, 0.125, 0]])


def test_a_point_outside_the_triangle_goes_to_the_nearest_inside():
    assert geometry.from_plane(*geometry.to_plane(np.array([0.2, 0.3, 0.5]))) == pytest.approx(
        [0.2, 0.3, 0.5]
    )
    assert geometry.from_plane(0.25, -3) == pytest.approx([0, 0.75, 0.25])
    assert geometry.from_plane(0.6, 9).tolist() == [1, 0, 0]


@pytest.mark.parametrize("feature", [(-1, 0, 1), (0, 1e-9, 1), (-1e6, 3, 1e6), (5, 5.1, 9)])
def test_the_family_runs_from_corner_to_corner_in_short_steps(feature):
    curve = geometry.family_curve(np.array(feature, dtype=float))
    assert np.allclose(curve[[0, -1]], [[1, 0, 0], [0, 0, 1]], atol=1e-6)
    assert np.abs(np.diff(curve, axis=0)).max() < 0.1


def test_degenerate_sets_are_a_point_or_the_whole_triangle():
    scene = Scene.of(System(feature=(2, 2, 2), channel=(0.3, 0.3, 0.3)))
    assert np.allclose(scene.sets["family"], 1 / 3)
    assert scene.sets["channel"].tolist() == np.eye(3).tolist()
    assert np.allclose(Scene.of(System(truth=(0, 1, 0))).sets["channel"], [[0, 1, 0]])


@pytest.mark.parametrize("second", [None, (0.2, 0.5, 0.9)])
@pytest.mark.parametrize("n_samples", [1, 30, 1000])
def test_the_region_holds_the_points_that_pass_the_test(second, n_samples):
    system = System(second=second, n_samples=n_samples)
    points = np.random.default_rng(0).dirichlet(np.ones(3), 4000)
    ratio = statistic(system, points) / chi2.isf(0.05, len(system.channels))
    region = Path(geometry.to_plane(Scene.of(system).sets["95% region"]))
    inside = region.contains_points(geometry.to_plane(points))
    assert inside.any()
    assert (inside == (ratio < 1))[np.abs(ratio - 1) > 0.005].all()


@pytest.mark.parametrize("n_samples", [None, 50])
@pytest.mark.parametrize("preset", ["The paper's", "Two solutions"])
def test_umaxent_is_the_best_point_of_a_scan_along_the_family(preset, n_samples):
    base = PRESETS[preset]
    members = softmax(np.outer(np.linspace(-40, 40, 80001), base.feature), axis=1)
    for truth in [*EDGES, *np.random.default_rng(1).dirichlet(np.ones(3), 6)]:
        system = System(truth, base.feature, base.channel, n_samples=n_samples)
        if n_samples is None:
            gaps = (members - truth) @ base.channel
            allowed = (np.abs(gaps) < 1e-12) | np.append(gaps[1:] * gaps[:-1] < 0, False)
        else:
            allowed = statistic(system, members) <= chi2.isf(0.05, 1)
        found = Scene.of(system).table().entropy["uMaxEnt"]
        best = entr(members[allowed]).sum(axis=1).max() if allowed.any() else np.nan
        assert found == pytest.approx(best, abs=1e-3, nan_ok=True), system


def test_the_presets_are_what_they_say():
    two, none = (Scene.of(PRESETS[name]) for name in ("Two solutions", "No solution"))
    assert np.allclose(
        [two.points["uMaxEnt"], two.points["other optimum"][:, ::-1]], [[4 / 7, 2 / 7, 1 / 7]]
    )
    assert two.verdict.startswith("Two solutions") and "outside" not in two.verdict
    assert len(none.points["uMaxEnt"]) == 0 and none.verdict.startswith("No solution")


def test_edits_apply_in_order_and_the_picture_is_well_formed(explorer):
    place = geometry.to_plane(np.array([0.1, 0.3, 0.6])) * svg.SCALE
    explorer.edit([("preset", "No solution"), ("second", True), ("second.0", " 1/4 ")])
    explorer.edit([("feature.0", "−2"), ("n_samples", True), ("truth", place.tolist())])
    system = explorer.system
    assert (system.second[0], system.feature, system.n_samples) == (0.25, (-2, 0, 1), 100)
    assert system.truth == pytest.approx([0.1, 0.3, 0.6])
    drawn = ElementTree.fromstring(f"<svg>{explorer.view['picture']}</svg>")
    assert {part.get("data-name") for part in drawn} >= {"95% region", "second channel", "truth"}


def test_a_truth_kept_in_the_family_is_recovered(explorer):
    explorer.edit([("snap", True), ("truth", [200, -60]), ("feature.1", "0.4"), ("second", True)])
    assert explorer.scene.table().error["uMaxEnt"] == 0
    assert "outside" not in explorer.view["verdict"]


@pytest.mark.parametrize("control", ["feature.0", "channel.2", "second.1", "n_samples.0"])
def test_bad_text_is_explained_and_changes_nothing(explorer, control):
    for text in ["", "abc", "nan", "-inf", "1e999", "1/0", "1/2/3", "0,5", "-1e7", "1e300"]:
        explorer.edit([(control, text)])
        assert explorer.view["fault"].startswith("Not changed"), text
        assert explorer.system == System()
    explorer.edit([(control, "1")])
    assert explorer.view["fault"] == ""


def test_a_failing_solver_still_gets_the_browser_an_answer(explorer, monkeypatch):
    monkeypatch.setattr("umaxent.solve", lambda *args, **options: 1 / 0)
    explorer.edit([("preset", "Two solutions")])
    assert explorer.view["answer"] == 1 and "could not be solved" in explorer.view["fault"]
    assert explorer.system == System()


def test_the_picture_never_rules_out_a_truth_that_is_in_the_family():
    rng = np.random.default_rng(2)
    for _ in range(500):
        feature = rng.normal(size=3) * rng.choice([1, 1e-3], 3)
        truth = softmax(feature * rng.normal() * 10 ** rng.uniform(0, 4))
        rows = geometry.channel_rows(channel := rng.random((2, 3)), channel @ truth)
        assert not geometry.misses(geometry.family_curve(feature), rows)
    # The line p(w2) = 1/3 just touches this family.
    curve, middle = geometry.family_curve(np.array([-1.0, 0, 1])), np.array([[0.0, 1, 0]])
    assert not geometry.misses(curve, geometry.channel_rows(middle, np.array([1 / 3])))
    assert geometry.misses(curve, geometry.channel_rows(middle, np.array([0.34])))
