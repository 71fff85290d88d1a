"""Events at the CalIt2 building, found in half-hourly counts of people at its door."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from nl_spark import Fit, graphs, losses, solve
from nl_spark._typing import Floats, Ints, Mask
from nl_spark.errors import InputError
from nl_spark.experiments.sweep import PENALTIES, geometric, outcome, read_csv
from nl_spark.plots.canvas import new_plot

log = logging.getLogger(__name__)

SLOT = pd.Timedelta(minutes=30)
SLOTS_A_WEEK = 336
OUT, IN = 7, 9  # the data's names for the flows
LAMBDA = 6.0
GROWTH = 1.04
FLAGGED = 0.01  # the least x_out + x_in of a slot in an event
EVENTS_SOUGHT = (30, 29, 28, 27, 26, 24, 18)


@dataclass(frozen=True)
class Building:
    times: pd.DatetimeIndex
    counts: Floats  # (slots, 2): out, in
    events: Ints  # (events, 2): the first and the last slot, both included

    def usual(self, average: str) -> Floats:
        """The "median" or "mean" count at each slot's time of the week."""
        weekly = pd.DataFrame(self.counts).groupby(np.arange(len(self.counts)) % SLOTS_A_WEEK)
        return weekly.transform(average).to_numpy()

    def score(self, flagged: Mask) -> dict[str, int]:
        """A prediction is a run of flagged slots; an event is detected if any of its slots is."""
        so_far = np.append(0, flagged.cumsum())
        detected = so_far[self.events[:, 1] + 1] > so_far[self.events[:, 0]]
        starts = np.diff(flagged.astype(int), prepend=0) == 1
        return {"predicted": int(starts.sum()), "detected": int(detected.sum())}


def read_building(folder: str | Path) -> Building:
    """Read CalIt2.data and CalIt2.events, as the UCI repository publishes them."""
    rows = read_csv(Path(folder, "CalIt2.data"), names=["flow", "date", "time", "count"])
    events = read_csv(Path(folder, "CalIt2.events"), names=["date", "start", "end", "name"])

    def moments(table: pd.DataFrame, time: str) -> pd.Series:
        return pd.to_datetime(table["date"] + " " + table[time], format="%m/%d/%y %H:%M:%S")

    try:
        rows["time"] = moments(rows, "time")
        counts = rows.pivot(index="time", columns="flow", values="count")[[OUT, IN]].asfreq(SLOT)
        slots = [(moments(events, end) - counts.index[0]) // SLOT for end in ("start", "end")]
        building = Building(counts.index, counts.to_numpy(float), np.column_stack(slots))
    except (KeyError, TypeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"the files in {folder} are not in CalIt2's format: {cause}") from None
    if np.isnan(building.counts).any() or not np.isin(building.events, range(len(counts))).all():
        raise InputError(f"the counts in {folder} skip a slot, or do not cover every event")
    return building


def unusual_traffic(
    building: Building, mu: float, method: str = "convex", warm_start: Fit | None = None
) -> Fit:
    """The part of the traffic that the time of the week does not explain; zero outside events."""
    return solve(
        losses.SparseDistance(mu),
        graphs.chain_graph(np.arange(len(building.counts))),
        building.counts - building.usual("median"),
        lam=LAMBDA,
        penalty=PENALTIES[method],
        warm_start=warm_start,
    )


def run(building: Building, growth: float = GROWTH) -> pd.DataFrame:
    """Predicted and detected events as each method's setting (mu, or a threshold) is swept."""
    rows = []
    for method in PENALTIES:
        fit = None
        for mu in geometric(2.2, 131, growth):
            fit = unusual_traffic(building, mu, method, fit)
            score = building.score(fit.x.sum(axis=1) >= FLAGGED)
            log.info("%s, mu %.4g: %s (%s)", method, mu, score, fit.status)
            rows.append({"method": method, "setting": mu, **score, **outcome(fit)})
    return pd.concat([pd.DataFrame(rows), poisson_baseline(building)], ignore_index=True)


def poisson_baseline(building: Building) -> pd.DataFrame:
    """Flag the slots whose counts are improbable, each flow at its own weekly rate."""
    rate = building.usual("mean")
    probability = stats.poisson.pmf(building.counts, rate).prod(axis=1)
    busy = (building.counts > rate).any(axis=1)
    return pd.DataFrame(
        {"method": "Poisson", "setting": limit, **building.score(busy & (probability < limit))}
        for limit in 1e-51 * 1.5 ** np.arange(300)
    )


def summarise(sweep: pd.DataFrame, sought: Iterable[int] = EVENTS_SOUGHT) -> pd.DataFrame:
    """The fewest predictions with which each method detects at least so many events."""
    fewest = {
        k: sweep["predicted"]
        .where(sweep["detected"] >= k)
        .groupby(sweep["method"], sort=False)
        .min()
        for k in sought
    }
    return pd.DataFrame(fewest).astype("Int64").rename_axis(columns="events detected")


def plot(sweep: pd.DataFrame) -> Figure:
    figure, axes = new_plot(
        "Events at CalIt2", xlabel="predicted events", ylabel="listed events detected"
    )
    fewest = summarise(sweep, range(1, sweep["detected"].max() + 1))
    for method, row in fewest.astype(float).iterrows():
        axes.plot(row, row.index, marker=".", drawstyle="steps-post", label=method)
    axes.legend(frameon=False, loc="lower right")
    return figure


def plot_week(building: Building, mu: float = 3.0) -> Figure:
    """The week with the most listed events: its traffic, and the part put down to events."""
    week = np.bincount(building.events[:, 0] // SLOTS_A_WEEK).argmax()
    figure, axes = new_plot(f"One week, with μ = {mu:g}", (9, 3.6), ylabel="people out and in")
    slots = slice(week * SLOTS_A_WEEK, (week + 1) * SLOTS_A_WEEK)
    times, unusual = building.times, unusual_traffic(building, mu).x.sum(axis=1)
    axes.plot(times[slots], building.counts[slots].sum(axis=1), color="silver", label="counted")
    axes.plot(times[slots], unusual[slots], label="unusual (x)")
    listed = building.events[building.events[:, 0] // SLOTS_A_WEEK == week]
    for number, (first, last) in enumerate(listed):
        label = None if number else "listed event"
        axes.axvspan(times[first], times[last], color="orange", alpha=0.3, lw=0, label=label)
    axes.legend(frameon=False)
    return figure
