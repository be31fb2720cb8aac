"""`load_results`, and telemetry over training."""

import math

import pytest

from streamrl.analysis.diagnostics import measures
from streamrl.analysis.figures.diagnostics import diagnostics
from streamrl.analysis.frames import load_results
from streamrl.analysis.sources import load
from streamrl.analysis.style import Style
from streamrl.errors import BadInput
from streamrl.records import RunFolder
from tests.analysis.folders import BREAKOUT, level, raw, spec, write


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for seed, size in enumerate([1.0, 2.0, 9.0]):
        telemetry = {
            "step": [500, 1000],
            "sharpness": [-size, math.inf],
            "grad_norm": [size, 10 * size],
            "grad_norm/dense1": [size, size],
            "grad_norm/conv1": [size, size],
        }
        write(root, spec(seed=seed, lr=0.5), level(spec(), raw(BREAKOUT, size)), telemetry=telemetry)
    RunFolder.open(root).add([spec(lr=2)])
    return root


def test_a_row_for_each_trial(runs):
    frame = load_results(runs, str(runs)).sort_values(["lr", "seed"])
    assert frame["state"].tolist() == ["done"] * 3 + ["pending"]
    assert frame["normalised_score"].tolist() == pytest.approx([1, 2, 9, math.nan], nan_ok=True)
    assert frame.iloc[0][["trial", "lam", "score"]].tolist() == [spec(lr=0.5).id, 0.8, pytest.approx(10)]


def test_curves_and_tables_carry_the_settings_that_vary(runs):
    curves = load_results(runs, table="curves")
    assert curves["step"].tolist() == list(range(20, 1001, 20)) * 3
    assert (set(curves["lr"]), "lam" in curves) == ({0.5}, False)
    telemetry = load_results(runs, table="telemetry", where={"seed": [1, 2]})
    assert telemetry[["seed", "grad_norm"]].to_numpy().tolist() == [[1, 2], [1, 20], [2, 9], [2, 90]]
    assert load_results(runs, table="evaluations").empty
    with pytest.raises(BadInput, match="Did you mean 'curves'"):
        load_results(runs, table="curve")


def test_diagnostics_are_medians_between_quartiles_overall_and_by_layer(runs):
    (benchmark,) = load([runs])
    band = measures(benchmark.ranked[0], [BREAKOUT])["grad_norm"]
    assert [part.tolist() for part in band] == [[500, 1000], [2, 20], [1.5, 15], [5.5, 55]]
    overall, layers = diagnostics(benchmark, Style())
    assert [ax.get_title() for ax in overall.figure.axes] == ["Gradient norm", "sharpness"]
    assert [text.get_text() for text in layers.figure.legends[0].get_texts()] == ["conv1", "dense1"]


def test_a_whole_agents_lone_layers_differ_in_colour(tmp_path):
    norms = {"step": [500, 1000], "grad_norm/first.dense1": [1.0, 2.0], "grad_norm/last.dense1": [3.0, 4.0]}
    write(tmp_path, spec(), level(spec(), 1.0), telemetry=norms)
    *_, layers = diagnostics(load([tmp_path])[0], Style())
    assert len({line.get_color() for line in layers.figure.legends[0].get_lines()}) == 2
