"""Small sets of readings, and functions that write them as exports."""

import openpyxl
import pandas as pd
import pytest

TIMES = pd.date_range("2025-01-14 11:50", periods=4, freq="5min")
ROWS = list(zip(TIMES, [12.5, 13.25, 14, 14.125], [0, 25.5, 50, 100], [1, 1, 0, 0], strict=True))
EXPECTED = {time: [sat, valve / 100, fan] for time, sat, valve, fan in ROWS}


def format_lines(row, *head, foot=()):
    return [*head, *(row.format(t=t, s=s, v=v, f=f, on=["Off", "On"][f]) for t, s, v, f in ROWS), *foot]


def read_stored(harness, name=None):
    return {time: pytest.approx(row.tolist()) for time, row in harness.read_frame(name).iterrows()}


WIDE = format_lines("{t},{s},{v},{f}", "time,SAT,Valve,Fan")
HOURS = pd.date_range("2025-01-14 11:00", periods=4, freq="1h")
READINGS = {"11:00": 12.5, "12:00": 13.5, "13:00": 14.5, "14:00": 15.5}


def format_hourly_lines(row, *head):
    return [*head, *(row.format(t=t, s=s) for t, s in zip(HOURS, READINGS.values(), strict=True))]


def write_workbook(harness, sheets, number_format="General"):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in sheet["B"][1:]:
            cell.number_format = number_format
    book.save(path := harness.directory / "ahu1.xlsx")
    return path


SHEET_ROWS = [[time.to_pydatetime(), value] for time, value in zip(HOURS, READINGS.values(), strict=True)]


def format_export(times, *columns, header="time,SAT"):
    return [header, *(",".join(map(str, row)) for row in zip(times, *columns, strict=False))]
