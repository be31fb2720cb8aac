"""The style file, and names in figures and LaTeX."""

import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.image import imread

from streamrl.analysis.benchmark import benchmarks
from streamrl.analysis.curves import smoothed
from streamrl.analysis.figures import learning
from streamrl.analysis.markup import Name, latex
from streamrl.analysis.sources import Sources, load
from streamrl.analysis.style import Style
from streamrl.analysis.tables import Table
from streamrl.cli.main import main
from tests.analysis.folders import level, report, spec, write

PAPER = r"""
labels:
  stream_q: 'Stream Q($\lambda$)'
  lr: '$\eta$'
  Breakout: Bricks
order: [stream_q lr=2, stream_q, stream_c51]
colors: {stream_c51: '#112233'}
smoothing: 3
width: 8.255cm
"""
NAMES = [
    "α=0.1, γ",
    "Адам",
    "学习",
    "Łódź é ß",
    "β₀ x² ≥ 😀",
    "a_b & 5% $ #{}~^\\<",
    "[x]",
    Name(r"$\eta_0 ε$ \$"),
]


@pytest.fixture
def runs(tmp_path):
    for trial, score in [(spec(lr=1), 2.0), (spec(lr=2), 1.0), (spec("stream_c51"), 3.0)]:
        write(tmp_path / "runs", trial, level(trial, score))
    return tmp_path / "runs"


def test_labels_order_colours_and_width_reach_a_figure(runs, tmp_path):
    (tmp_path / "paper.yaml").write_bytes(PAPER.replace("\n", "\r\n").encode("utf-8-sig"))
    (plot,) = learning.learning_curves(*load([runs]), Style.read(tmp_path / "paper.yaml"))
    (legend,) = plot.figure.legends
    names = [text.get_text() for text in legend.get_texts()]
    assert names == [r"Stream Q($\lambda$) $\eta$=2", r"Stream Q($\lambda$) $\eta$=1", "stream_c51"]
    assert legend.get_lines()[2].get_color() == "#112233"
    assert plot.figure.axes[0].get_title() == "Bricks"
    assert "moving mean over 3 points" in plot.caption


@pytest.mark.slow
def test_a_filtered_report_in_that_style(runs, tmp_path):
    (tmp_path / "paper.yaml").write_text(PAPER)
    out = tmp_path / "out"
    summary = report(out, runs, "lr!=2", "--style", tmp_path / "paper.yaml")
    assert (summary["aggregates"].keys(), summary["filters"]) == ({"stream_q", "stream_c51"}, ["lr!=2"])
    assert {imread(path).shape[1] for path in out.glob("figures/*.png")} <= {974, 975}
    assert r"Stream Q($\lambda$) &" in (out / "tables" / "aggregates.tex").read_text().splitlines()[5]
    assert "Q(λ)" in (out / "index.html").read_text()


def test_what_the_order_names_is_drawn_however_badly_it_did(tmp_path):
    for lr in range(1, 11):
        write(tmp_path, spec(lr=lr), level(spec(), float(lr)))
    (benchmark,) = benchmarks(Sources.read([tmp_path]).configurations(), ["stream_q lr=1"])
    assert [c.settings["lr"] for c in benchmark.featured] == [10, 9, 8, 7, 1]


def test_smoothing_is_a_centred_mean_that_keeps_gaps():
    np.testing.assert_array_equal(smoothed(np.array([[0, 3, 9, np.nan, 5]]), 3), [[1.5, 4, 6, np.nan, 5]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lables: {}", "Did you mean 'labels'"),
        ("labels: {stream_qq: x}", "Did you mean 'stream_q'"),
        ("order: [ppo]", "unknown method or configuration"),
        (r"labels: {lr: '$\etaa$'}", "labels: lr: its mathematics can't be drawn"),
        (r'labels: {lr: "$\eta$"}', "single quotes"),
        (r'labels: {lr: "$\lambda$"}', "single quotes"),
        ("labels: {lr: $x}", "no partner"),
        ("labels: {lr: a, lr: b}", "given twice"),
        ("colours:\n  stream_q: #112233", "with its quotes"),
        ("smoothing: 0.9", "smoothing: Input should be a valid integer"),
        ("width: 240", "width: Input should be less than"),
        ("- a", "must hold keys"),
    ],
)
def test_a_bad_style_is_refused_by_name(runs, tmp_path, capsys, text, message):
    (tmp_path / "paper.yaml").write_text(text)
    assert main(["report", str(runs), "--style", str(tmp_path / "paper.yaml")]) == 2
    assert message in capsys.readouterr().err
    assert not (runs / "report").exists()


def test_any_name_becomes_plain_latex():
    assert all(latex(name).isascii() for name in NAMES)
    assert list(map(latex, NAMES[:2])) == [r"$\alpha$=0.1, $\gamma$", "Adam"]
    assert (NAMES[-1], latex(NAMES[-1])) == ("η_0 ε $", r"$\eta_0 {\varepsilon}$ \$")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_table_compiles(tmp_path):
    Table("t", "", ["Name"], [[name] for name in NAMES]).write_latex(tmp_path / "t.tex")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{t}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL
    )
