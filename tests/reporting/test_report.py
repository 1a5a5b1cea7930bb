import re
from datetime import date

import pytest

from portfolio.core.errors import InputError
from portfolio.reporting.html_report import write_report
from tests.support.web_workspace import (
    REPAIRED,
    SPECIAL_NAME,
    VALVE,
    extract_figures,
    extract_text,
    get_first_fault,
)
from tests.support.workspaces import get_day


def test_report_without_a_day_plots_every_fault(portfolio, tmp_path):
    write_report(portfolio, tmp_path / "new directory" / "report.html")
    page = (tmp_path / "new directory" / "report.html").read_text()
    assert "north / repaired" in extract_text(page, "earlier") and SPECIAL_NAME in extract_text(page, "new")
    assert "south / stale · No result Last analysed on 16 Apr 2026" in extract_text(page, "coverage")
    assert len(extract_figures(page)) == 5 and "<b>é" not in page
    [valve] = extract_figures(
        page[page.index(f'id="{get_first_fault(portfolio, VALVE).id}"') :].partition("</article>")[0]
    )
    assert [line["name"].split()[0] for line in valve["panels"][0]["lines"][:2]] == ["Measured", "Expected"]


def test_report_of_a_day_contains_only_that_day(portfolio, tmp_path):
    write_report(portfolio, tmp_path / "report.html", get_day(2))
    page = extract_text((tmp_path / "report.html").read_text())
    assert "north / repaired · since 7 Apr 2026" in page and "north / valve" not in page
    assert get_first_fault(portfolio, REPAIRED).total_cost > float(re.search(r"\$(\d+) so far", page)[1]) + 1
    write_report(portfolio, tmp_path / "report.html", date.min)
    assert "north / repaired · since" not in extract_text((tmp_path / "report.html").read_text())
    with pytest.raises(InputError, match="cannot write the report"):
        write_report(portfolio, tmp_path, get_day(2))
