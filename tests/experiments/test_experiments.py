"""The experiments against the paper's figures, and their jobs and notebooks at small size."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import haversine_distances

from nl_spark import solve
from nl_spark.experiments import building_events, house_prices, svm_network

CHECKOUT = Path(__file__).resolve().parents[2]
SALES = "sacramento/Sacramentorealestatetransactions"


def run_job(monkeypatch, name, **options):
    arguments = [f"--{option}={value}" for option, value in options.items()]
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(CHECKOUT / "jobs" / f"{name}.py"), run_name="__main__")


def summary_and_plots(folder):
    plots = sorted(path.stem for path in folder.glob("*.png"))
    return pd.read_csv(folder / "summary.csv", index_col=0), plots


def test_the_svm_network_is_the_authors_instance():
    network = svm_network.make_network()
    src, dst = network.adjacency.nonzero()
    assert (len(src), (src // 50 != dst // 50).sum()) == (17_079, 4_803)
    assert network.test.accuracy(network.truth) == pytest.approx(0.9560)
    features, labels = network.train.features.reshape(-1, 50), network.train.labels.ravel()
    node = np.arange(len(labels)) // 25
    alone = solve(svm_network.LOSS, network.adjacency, features, labels, node=node, lam=0)
    assert network.test.accuracy(alone.x) == pytest.approx(0.6590, abs=5e-4)


def test_svm_job_pools_the_examples_of_a_group(monkeypatch, tmp_path):
    run_job(monkeypatch, "svm_network", groups=2, growth=20, output=tmp_path)
    summary, plots = summary_and_plots(tmp_path)
    accuracy = summary["accuracy"]
    assert accuracy.filter(like="best").min() > accuracy["separate SVMs"] + 0.15
    assert plots == ["accuracy"]


def test_sales_are_standardised_as_the_authors_did(shared_data):
    ours = house_prices.standardised(house_prices.read_sales(shared_data / f"{SALES}.csv"))
    theirs = pd.read_csv(shared_data / f"{SALES}_Normalized.csv")
    theirs["price"] = theirs["price_normalized"]
    np.testing.assert_allclose(ours, theirs[ours.columns], atol=1e-4)


def test_houses_are_weighted_by_great_circle_miles(shared_data):
    split = house_prices.Split.of(house_prices.read_sales(shared_data / f"{SALES}.csv"), 0)
    miles = 3961 * haversine_distances(np.radians(split.train[house_prices.PLACE]))
    assert len(miles) == 785
    edges = split.adjacency.tocoo()
    np.testing.assert_allclose(edges.data, 1 / (miles[edges.row, edges.col] + 0.1), rtol=1e-9)


def test_house_job_beats_every_baseline(shared_data, spark, monkeypatch, tmp_path):
    data = shared_data / f"{SALES}.csv"
    run_job(monkeypatch, "house_prices", data=data, splits=1, growth=7, output=tmp_path)
    summary, plots = summary_and_plots(tmp_path)
    errors = summary["mean"]
    assert errors.filter(like="convex").max() < errors["lambda = 0"]
    assert errors["lambda = 0"] < errors["one ridge model"] < errors["training mean"]
    assert plots == ["errors", "map"]

    split, columns = house_prices.Split.of(house_prices.read_sales(data), 0), house_prices.FEATURES
    ridge = Ridge(alpha=785 * 0.5).fit(split.train[columns], split.train["price"])
    expected = np.mean((ridge.predict(split.test[columns]) - split.test["price"]) ** 2)
    assert errors["one ridge model"] == pytest.approx(expected)


def test_events_fall_in_the_authors_slots(shared_data):
    building = building_events.read_building(shared_data / "calit2")
    theirs = pd.read_csv(shared_data / "calit2/CalIt2Events.csv", header=None, nrows=30)
    assert sorted(building.events.tolist()) == sorted(theirs[[4, 5]].to_numpy().tolist())
    assert building.counts.sum(axis=0).tolist() == [18_837, 19_597]


def test_a_run_counts_once_even_at_the_last_slot():
    building = building_events.Building(None, None, np.array([[0, 1], [2, 2], [3, 4], [6, 6]]))
    flagged = np.array([0, 1, 1, 0, 0, 0, 1], bool)
    assert building.score(flagged) == {"predicted": 2, "detected": 3}


def test_all_events_are_found_within_the_papers_count(shared_data):
    building = building_events.read_building(shared_data / "calit2")
    fit = building_events.unusual_traffic(building, mu=2.2 * 1.04**9)
    score = building.score(fit.x.sum(axis=1) >= building_events.FLAGGED)
    assert score["detected"] == 30
    assert score["predicted"] <= 146


def test_events_job_beats_the_poisson_baseline(shared_data, monkeypatch, tmp_path):
    run_job(monkeypatch, "building_events", data=shared_data / "calit2", growth=8, output=tmp_path)
    summary, plots = summary_and_plots(tmp_path)
    assert summary.loc["Poisson"].tolist() == [340, 340, 282, 150, 150, 129, 74]
    assert summary.loc["convex", "30"] == 153
    assert plots == ["detections", "week"]


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ("svm_network", {"output": "."}, "is not empty"),
        ("svm_network", {"output": "notes.csv"}, "cannot make the folder"),
        ("svm_network", {"groups": 0}, "groups must be"),
        ("svm_network", {"groups": 1, "growth": 1}, "growth must be"),
        ("house_prices", {"data": "notes.csv"}, "not found"),
        ("building_events", {"data": "."}, "cannot read CalIt2.data"),
    ],
)
def test_jobs_refuse_bad_input_in_one_line(job, options, message, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    Path("notes.csv").write_text("a,b\n1,2\n")
    with pytest.raises(SystemExit, match="2"):
        run_job(monkeypatch, job, **options)
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert Path("notes.csv").read_text() == "a,b\n1,2\n"


@pytest.mark.parametrize(
    ("name", "data", "parameters", "shown"),
    [
        ("svm_network", None, {"groups": 1, "growth": 100}, [pd.DataFrame, Figure]),
        (
            "house_prices",
            f"{SALES}.csv",
            {"splits": 1, "growth": 200},
            [pd.DataFrame, Figure, Figure],
        ),
        ("building_events", "calit2", {"growth": 100}, [Figure, pd.DataFrame, Figure]),
    ],
)
def test_notebook_shows_its_tables_and_plots(name, data, parameters, shown, request):
    if data:
        parameters = {"data": request.getfixturevalue("shared_data") / data, **parameters}
    if name == "house_prices":
        request.getfixturevalue("spark")
    notebook = json.loads((CHECKOUT / "notebooks" / f"{name}.ipynb").read_text("utf-8"))
    settings, *cells = (cell for cell in notebook["cells"] if cell["cell_type"] == "code")
    variables = {}
    exec("".join(settings["source"]), variables)
    assert parameters.keys() <= variables.keys()
    variables |= parameters
    for cell, kind in zip(cells, shown, strict=True):
        assert cell["outputs"] == []
        *statements, last = (line for line in cell["source"] if not line.startswith("%"))
        exec("".join(statements), variables)
        assert isinstance(eval(last, variables), kind)
