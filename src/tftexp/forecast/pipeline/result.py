"""A finished sweep's folder, as the objects that `tftexp.fit` returns."""

from __future__ import annotations

import html
import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from tftexp.forecast.evaluate.tables import unused_name
from tftexp.forecast.ingest.load import load_like
from tftexp.forecast.report.plot import find_series, plot_series
from tftexp.forecast.serving.bundle import Bundle
from tftexp.forecast.serving.forecaster import Forecaster
from tftexp.ownership import OwnedFolder
from tftexp.text import as_text, pluralize

if TYPE_CHECKING:
    import optuna
    from matplotlib.figure import Figure

    from tftexp.forecast.data.panel import Panel


class FitResult:
    """What `tftexp.fit` returns. All of it is also in the folder `dir`.

    Attributes:
        dir: The sweep's folder, with report.html and the model in best/.
        forecast: The future of each series, as in forecast.csv. None if known covariates lack their future values.
        backtest: The test period's forecasts beside what happened, as in backtest.csv. None without a backtest.
        scores: The test scores of the chosen model, its candidates and the baselines, by name. None likewise.
        totals: How sums over steps and series held in the backtest, as in scores/totals.csv. None likewise.

    Example:
        >>> result.scores.loc["chosen", "mase"]
        >>> result.plot("store 20")
    """

    dir: Path
    forecast: pd.DataFrame | None
    backtest: pd.DataFrame | None
    scores: pd.DataFrame | None
    totals: pd.DataFrame | None

    def __init__(self, dir: Path, table: Path, storage: str | None) -> None:
        self.dir, self._storage, self._owned = dir, storage, OwnedFolder(dir)
        self._summary = json.loads((dir / "summary.json").read_text(encoding="utf-8"))
        self._panel: Panel = load_like(Bundle.read(dir / "best").schema, table)
        self.forecast, self.backtest = self._rows("forecast"), self._rows("backtest")
        self.scores, self.totals = self._read("scores/overall.csv", index_col="model"), self._read("scores/totals.csv")

    @cached_property
    def forecaster(self) -> Forecaster:
        """The saved model, for later tables and for totals."""
        return Forecaster.load(self.dir / "best", trust_code=True)

    @cached_property
    def study(self) -> optuna.Study:
        """The Optuna study."""
        import optuna

        name = json.loads((self.dir / "sweep.json").read_text(encoding="utf-8"))["study_name"]
        return optuna.load_study(study_name=name, storage=self._storage or f"sqlite:///{self.dir / 'study.db'}")

    def plot(self, series: Any = None) -> Figure:
        """Draw a series' recent history, its test forecasts and its future.

        Args:
            series: Its id, such as 20 or "store 20", or a tuple of several ids. By default the first series.

        Returns:
            A Matplotlib figure, which a notebook shows.

        Raises:
            InputError: If no series has that id, or several have.
        """
        panel, number = self._panel, 0 if series is None else find_series(self._panel, series)

        def own(table: pd.DataFrame | None) -> pd.DataFrame | None:
            for name, values in panel.ids.items() if table is not None else ():
                assert table is not None
                table = table[table[name] == values[number]]
            return table

        return plot_series(panel, number, own(self.backtest), own(self.forecast))

    def _read(self, name: str, **options: Any) -> pd.DataFrame | None:
        if not self._owned.holds(name):
            return None
        return pd.read_csv(
            self.dir / name, keep_default_na=False, na_values=[""], float_precision="round_trip", **options
        )

    def _rows(self, name: str) -> pd.DataFrame | None:
        """With the ids and times as `Forecaster.predict` gives them, and not as the text of a spreadsheet."""
        if self._owned.holds(f"{name}.parquet"):
            return pd.read_parquet(self.dir / f"{name}.parquet")
        schema, keys = self._panel.schema, [*self._panel.schema.ids, self._panel.schema.time]
        table = self._read(f"{name}.csv", dtype={as_text(key): str for key in schema.ids})
        if table is None:
            return None
        table.columns = pd.Index([*keys, *table.columns[len(keys) :]])
        for key, values in self._panel.ids.items():
            if isinstance(values[0], int) and table[key].str.fullmatch(r"-?\d+").all():
                table[key] = table[key].astype("int64")
            else:
                table[key] = table[key].fillna("").replace({as_text(one): one for one in values if as_text(one) != one})
        if schema.timeline.unit != "step":
            zone = schema.timeline.zone
            for key in (schema.time, unused_name("origin", table[keys])):
                times = pd.to_datetime(table[key], utc=zone is not None, format="ISO8601").dt.as_unit("us")
                table[key] = times if zone is None else times.dt.tz_convert(zone)
        return table

    def _sentences(self) -> list[str]:
        panel, verdict = self._panel, self._summary.get("verdict") or {}
        steps, trials = (
            pluralize(panel.schema.horizon, panel.schema.timeline.noun),
            pluralize(sum(self._summary["trials"].values()), "trial"),
        )
        about = f"{panel.schema.target}: {pluralize(len(panel), 'series')}, {steps} ahead, after {trials}."
        warnings = [f"Warning: {one}" for one in self._summary["warnings"]]
        return [about, *verdict.get("sentences", ()), *warnings, f"The report and the model are in {self.dir}."]

    def __repr__(self) -> str:
        return "\n".join(self._sentences())

    def _repr_html_(self) -> str:
        first, *rest = map(html.escape, self._sentences())
        scores = (
            ""
            if self.scores is None
            else self.scores.to_html(float_format="{:,.3f}".format, na_rep="", index_names=False)
        )
        # Without these classes, Jupyter would read the text between two dollar signs as a formula.
        lines = "".join(f"<li>{line}</li>" for line in rest)
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{first}</b></p>{scores}<ul>{lines}</ul></div>'
