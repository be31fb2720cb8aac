"""The report: one self-contained page, with its figures, tables and numbers as files beside it."""

import base64
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import jinja2
import matplotlib.style

from streamrl.analysis import listings
from streamrl.analysis.benchmark import Benchmark
from streamrl.analysis.budgets import Budgets, tuning_budgets
from streamrl.analysis.caveats import caveats
from streamrl.analysis.figures import diagnostics, halving, learning, periods, scores, settings
from streamrl.analysis.figures.style import STYLE, WIDTH, Plot
from streamrl.analysis.labels import counted
from streamrl.analysis.statistics import RESAMPLES
from streamrl.analysis.style import Style
from streamrl.analysis.summary import summary
from streamrl.analysis.tables import Table, cell_text
from streamrl.errors import BadInput
from streamrl.records import TrialRecord
from streamrl.records.files import read_json

_MOST_ROWS = 100  # on the page; the files have them all
_MOST_DRAWN = 6  # of a family's further benchmarks; the others get tables only


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png_base64: str
    page_share: float


def write_report(
    benchmarks: Sequence[Benchmark],
    out: Path,
    style: Style,
    tuning: Sequence[TrialRecord] = (),
    filters: Sequence[str] = (),
    on_figure: Callable[[str], None] = lambda name: None,
) -> None:
    """Builds the report aside and then moves it in, so a failure leaves an earlier one as it was."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".report") as scratch:
            _build(benchmarks, Path(scratch), style, tuning, filters, on_figure)
            _install(Path(scratch), out)
    except OSError as error:
        raise BadInput(f"can't write the report to {out}: {error.strerror}") from None


def _build(
    benchmarks: Sequence[Benchmark],
    out: Path,
    style: Style,
    tuning: Sequence[TrialRecord],
    filters: Sequence[str],
    on_figure: Callable[[str], None],
) -> None:
    (out / "figures").mkdir()
    (out / "tables").mkdir()
    budgets = {
        benchmark: tuning_budgets(benchmark, tuning) for benchmark in benchmarks if not benchmark.further
    }
    parts = []
    for benchmark in benchmarks:
        prefix = f"{benchmark.key}_" if len(budgets) > 1 or benchmark.further else ""
        for table in _tables(benchmark, budgets.get(benchmark, {}), style):
            table.write_csv(out / "tables" / f"{prefix}{table.name}.csv")
            table.write_latex(out / "tables" / f"{prefix}{table.name}.tex")
        sections: dict[str, list[Picture | Table]] = {}
        # Built on matplotlib's defaults, so that a user's own style file can't change the report.
        with matplotlib.style.context("default"), matplotlib.rc_context(STYLE):
            for heading, item in _contents(benchmark, budgets.get(benchmark, {}), style):
                if isinstance(item, Plot):
                    on_figure(item.name)
                    picture = _picture(item._replace(name=prefix + item.name), out / "figures")
                    sections.setdefault(heading, []).append(picture)
                elif item.rows:
                    sections.setdefault(heading, []).append(item)
        parts.append(
            {
                "benchmark": benchmark,
                "prefix": prefix,
                "caveats": list(caveats(benchmark)),
                "sections": sections,
            }
        )
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.filters |= {"cell_text": cell_text, "counted": counted, "game_title": style.game}
    page = pages.get_template("page.html").render(
        parts=parts,
        filters=filters,
        sources=sorted({name for b in benchmarks for c in b.configurations for name in c.sources}),
        version=version("streamrl"),
        resamples=RESAMPLES,
        most_rows=_MOST_ROWS,
    )
    (out / "index.html").write_text(page, encoding="utf-8")
    content = summary(benchmarks, budgets) | {"filters": filters, "files": [*_files(out), "summary.json"]}
    (out / "summary.json").write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")


def _contents(benchmark: Benchmark, budgets: Budgets, style: Style) -> Iterator[tuple[str, Plot | Table]]:
    """The page from top to bottom. Plots are drawn one at a time, as they are asked for."""
    b, featured = benchmark, benchmark.featured
    sections: dict[str, list[Iterable[Plot | Table]]] = {
        "Final scores": [scores.aggregates(b, style), [listings.aggregates(b, style)]],
        "Learning curves": [learning.learning_curves(b, style)],
        "Comparisons": [scores.improvement(b, style), scores.profiles(b, style)],
        "Sensitivity": [settings.each_setting(b, style), settings.eps_by_lr(b, style)],
    }
    if b.further > _MOST_DRAWN:
        sections = {"Final scores": [[listings.aggregates(b, style)]]}
    elif b.further and len(b.games) == 1:  # the main benchmark has its curves
        del sections["Learning curves"]
    elif not b.further:
        sections |= {
            "Halving": [halving.halving(b, style), [listings.cuts(b, style)]],
            "Achievements": [
                scores.craftax_achievements(b, style),
                [listings.by_achievement(featured, style)],
            ],
            "Diagnostics": [diagnostics.diagnostics(b, style)],
            "Across a stationary period": [periods.stationary_period(b, style)],
            "Scores by game": [[listings.by_game(b, featured, style)]],
            "Runs": [[listings.methods(b, budgets, style), listings.exceptions(b, style)]],
            "Protocols and settings": [
                [listings.protocols(b), listings.settings(featured, style, brief=True)]
            ],
        }
    return ((heading, item) for heading, groups in sections.items() for group in groups for item in group)


def _tables(benchmark: Benchmark, budgets: Budgets, style: Style) -> list[Table]:
    every = benchmark.configurations
    tables = [listings.aggregates(benchmark, style), listings.improvement(benchmark, style)]
    if not benchmark.further:
        tables += [
            listings.by_game(benchmark, every, style),
            listings.by_achievement(every, style),
            listings.cuts(benchmark, style),
            listings.methods(benchmark, budgets, style),
            listings.exceptions(benchmark, style),
            listings.protocols(benchmark),
            listings.settings(every, style),
            listings.scores(benchmark),
        ]
    return [table for table in tables if table.rows]


def _picture(plot: Plot, folder: Path) -> Picture:
    plot.save(folder)
    encoded = base64.b64encode((folder / f"{plot.name}.png").read_bytes()).decode()
    return Picture(plot.name, plot.caption, encoded, min(1, plot.figure.get_figwidth() / WIDTH))


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _install(built: Path, out: Path) -> None:
    """Replaces an earlier report's files, stale figures included, and touches nothing else."""
    earlier = read_json(out / "summary.json")
    listed = earlier.get("files", []) if isinstance(earlier, dict) and "aggregates" in earlier else []
    present = [out / "index.html", out / "summary.json", *out.glob("figures/*"), *out.glob("tables/*")]
    ours = {path for path in present if path.relative_to(out).as_posix() in listed}
    # The summary goes first, so that an interrupted move is finished by the next one.
    names = sorted(_files(built), key=lambda name: name != "summary.json")
    for name in (name for name in names if (out / name).exists() and out / name not in ours):
        raise BadInput(
            f"{out / name} is not from an earlier report, and would be replaced; choose another --out"
        )
    for path in ours:
        path.unlink(missing_ok=True)
    for name in names:
        (out / name).parent.mkdir(exist_ok=True)
        (built / name).replace(out / name)
