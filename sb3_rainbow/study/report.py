"""A study's report: one self-contained page, and the same numbers as CSV."""

import base64
import io
import math
import textwrap
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_rainbow.storage import replacing
from sb3_rainbow.study import statistics

TEMPLATE = Path(__file__).with_name("report.html")
REFERENCE_COLOUR, VARIANT_COLOUR = "#555555", "#0072b2"
PANELS_A_ROW = 4


def as_cell(value: Any) -> Any:
    """Spreadsheets run text that starts like a formula; an apostrophe keeps it text."""
    is_formula = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r")
    )
    return f"'{value}" if is_formula else value


def decimals_for(scores: pd.Series) -> int:
    """One number of decimals for a whole table, so that its digits line up: four figures of the largest score."""
    largest = scores.abs().max()
    return max(3 - math.floor(math.log10(largest)), 0) if 0 < largest < math.inf else 0


def as_number(value: float, decimals: int) -> str:
    return "" if math.isnan(value) else f"{value:,.{decimals}f}"


def label(variant: str) -> str:
    return textwrap.fill(variant, 24, max_lines=2)


def draw_curves(figure: Any, scores: pd.DataFrame, curves: pd.DataFrame) -> None:
    """A panel for each variant beside the reference: on one panel, eight bands would hide each other."""
    variants = scores["variant"].tolist()
    n_columns = min(len(variants), PANELS_A_ROW)
    panels = figure.subplots(math.ceil(len(variants) / n_columns), n_columns, sharex=True, sharey=True, squeeze=False)
    for panel, variant in zip(panels.flat, variants, strict=False):
        for name, colour in ({variant: VARIANT_COLOUR} | {variants[0]: REFERENCE_COLOUR}).items():
            curve = curves[curves["variant"] == name].astype(dict.fromkeys(("steps", "iqm", "low", "high"), float))
            panel.plot(curve["steps"], curve["iqm"], color=colour, marker=".")
            if name == variant:
                panel.fill_between(curve["steps"], curve["low"], curve["high"], color=colour, alpha=0.2, linewidth=0)
        panel.set_title(label(variant), color=REFERENCE_COLOUR if variant == variants[0] else VARIANT_COLOUR)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid(alpha=0.3)
    for panel in panels.flat[len(variants) :]:
        panel.set_visible(False)
    figure.supxlabel("environment steps", fontsize="medium")
    figure.supylabel(scores["unit"].iloc[0], fontsize="medium")


def draw_scores(figure: Any, scores: pd.DataFrame, runs: pd.DataFrame) -> None:
    panel, reference = figure.subplots(), scores.iloc[0]
    panel.axvspan(reference["low"], reference["high"], color=REFERENCE_COLOUR, alpha=0.12, linewidth=0)
    for place, row in enumerate(scores.itertuples()):
        colour = VARIANT_COLOUR if place else REFERENCE_COLOUR
        values = runs.loc[runs["variant"] == row.variant, "value"]
        panel.plot([row.low, row.high], [place, place], color=colour, linewidth=9, alpha=0.4, solid_capstyle="butt")
        # Stepped heights keep equal scores apart.
        panel.plot(values, place + np.linspace(-0.4, 0.4, len(values) + 2)[1:-1], "o", color=colour, markersize=3)
        panel.plot(row.iqm, place, "|", color="black", markersize=13, markeredgewidth=2)
    panel.set_yticks(range(len(scores)), [label(variant) for variant in scores["variant"]])
    panel.set(xlabel=f"final {reference['unit']}", ylim=(len(scores) - 0.5, -0.5))
    panel.grid(axis="x", alpha=0.3)


def draw(scores: pd.DataFrame, curves: pd.DataFrame, runs: pd.DataFrame) -> str:
    """One environment's plots, as a base64 PNG."""
    heights = [0.8 + 0.32 * len(scores)] + [0.4 + 2.0 * math.ceil(len(scores) / PANELS_A_ROW)] * bool(len(curves))
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(10, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False)[:, 0]
        draw_scores(parts[0], scores, runs)
        if len(curves):
            draw_curves(parts[1], scores, curves)
        figure.savefig(image := io.BytesIO(), format="png", dpi=130)
    return base64.b64encode(image.getvalue()).decode()


def write_report(results: list[dict[str, Any]], command: str, out: Path) -> pd.DataFrame:
    """Write ``report.html`` and the CSV files, and return the final scores."""
    runs = statistics.tabulate_runs(results)
    scores, curves = statistics.summarize(runs), statistics.summarize_curves(runs)
    for name, table in {"scores": scores, "curves": curves, "runs": runs.drop(columns=["steps", "curve"])}.items():
        with replacing(out / f"{name}.csv") as file:
            table.map(as_cell).to_csv(file, index=False)
    sections = [
        {
            "env": env,
            "rows": rows.to_dict("records"),
            "number": partial(as_number, decimals=decimals_for(rows["iqm"])),
            "plot": draw(rows, curves[curves["env"] == env], runs[runs["env"] == env]),
        }
        for env, rows in scores.groupby("env", sort=False)
    ]
    template = jinja2.Template(TEMPLATE.read_text(encoding="utf-8"), autoescape=True)
    failures = runs[runs["error"].notna()].to_dict("records")
    page = template.render(sections=sections, failures=failures, command=command, n_runs=len(runs))
    with replacing(out / "report.html") as file:
        file.write(page.encode())
    return scores
