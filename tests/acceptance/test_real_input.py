"""The LBNL units, from their files to Postgres, by the commands that a user types."""

import io
import json
import shutil

import pandas as pd
import pytest

from portfolio.storage.database import schema
from portfolio_workers import Portfolio
from tests.support.workspaces import read_code_examples, read_rows, run_command, run_shell_script

RETURN_AIR = "AHU: Return Air Temperature"
BIAS_START = "2009-05-15 10:00"


@pytest.fixture(scope="module")
def run_cli(data, postgres, tmp_path_factory):
    directory, source = tmp_path_factory.mktemp("lbnl"), data / "lbnl-2020"
    shutil.copy(source / "portfolio.toml", directory)
    table = pd.read_csv(source / "MZVAV-2-2.csv")
    table.loc[pd.to_datetime(table.iloc[:, 0]) >= BIAS_START, RETURN_AIR] += 3.6  # 2 K
    table.to_csv(directory / "MZVAV-2-2.csv", index=False)
    with postgres.database() as url:

        def run_cli(*arguments):
            process = run_command(directory, *arguments, PORTFOLIO_DATABASE_URL=url)
            assert process.returncode == 0, process.stderr
            return process.stdout

        run_cli("ingest", source / "MZVAV-2-1.csv", directory / "MZVAV-2-2.csv", source / "SZCAV.csv")
        run_cli("train")
        run_cli("backfill")
        yield run_cli
    assert not (directory / "portfolio.db").exists()


def list_faults(run_cli, equipment, day):
    output = run_cli("faults", "--equipment", equipment, "--from", day, "--to", day, "--format", "json")
    return {(row["kind"], row["component"], row["fault"]): row for row in json.loads(output)}


def test_it_names_the_stuck_open_heating_valve(run_cli, tmp_path):
    faults = list_faults(run_cli, "flexlab/szcav", "2017-03-25")
    assert faults["mechanical", "heating_valve", "stuck"]["magnitude"] > 0.5
    run_cli("report", "--day", "2017-03-25", "--out", tmp_path / "report.html")
    assert "heating valve" in (tmp_path / "report.html").read_text().lower()


def test_it_names_and_corrects_a_biased_return_air_sensor(run_cli):
    faults = list_faults(run_cli, "ers-sim/mzvav-2-2", "2009-05-15")
    assert [key for key in faults if key[0] in ("sensor", "mechanical")] == [
        ("sensor", "return_air_temp", "bias")
    ]
    assert faults["sensor", "return_air_temp", "bias"]["magnitude"] == pytest.approx(2, abs=0.5)
    output = run_cli("series", "ers-sim/mzvav-2-2", "--from", "2009-05-15", "--format", "csv")
    series = pd.read_csv(io.StringIO(output))
    assessed = series[(series.point == "return_air_temp") & series.expected.notna()]
    assessed = assessed[assessed.time.str.replace("T", " ") >= BIAS_START]
    assert len(assessed) > 6 * 60
    assert (assessed.corrected - (assessed.measured - 2)).abs().mean() < 0.5


def test_it_stores_held_out_scores_for_the_machines_with_a_baseline(run_cli):
    scores = pd.DataFrame(json.loads(run_cli("evaluate", "--format", "json")))
    assert set(scores.equipment) == {"mzvav-2-1", "mzvav-2-2"}
    assert scores.far.max() <= 0.02
    assert scores[scores.point == "mixed_air_temp"].fdr.min() >= 0.8


def test_labels_that_do_not_improve_the_classifier_change_no_result(data, tmp_path):
    shutil.copy(data / "lbnl-2020/portfolio.toml", tmp_path)
    labels = data / "lbnl-2020/labels.csv"
    with Portfolio(tmp_path) as portfolio:
        portfolio.ingest(data / "lbnl-2020/SZCAV.csv")
        before = portfolio.evaluate(labels, equipment="flexlab")
        trained = portfolio.train("flexlab", labels=labels)
        portfolio.backfill()
        after = portfolio.evaluate(labels, equipment="flexlab")
    assert not trained.failures
    assert trained.notes[-1].startswith("classifier: fine-tuning was no gain")
    assert not [model for model in read_rows(portfolio, schema.model) if model.in_use]
    assert {row.classifier_id for row in read_rows(portfolio, schema.evidence)} == {None}
    assert after == before
    assert after.scores.caught_days >= 11
    assert after.scores.false_alarm_days == 0
    stored_rates = [row.scores["fdr"] for row in read_rows(portfolio, schema.evaluation)]
    assert stored_rates == [before.scores.fdr, after.scores.fdr]


def test_the_readme_goes_from_a_directory_of_exports_to_a_report(data, tmp_path):
    shutil.copytree(data / "exports" / "niagara-per-point", tmp_path / "exports")
    run_shell_script(tmp_path, read_code_examples("../README.md", "sh")[1])
    assert "no chilled water" in (tmp_path / "report.html").read_text().lower()
