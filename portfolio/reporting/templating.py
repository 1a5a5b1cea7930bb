"""The Jinja environment and static assets that the pages, the report and the digest share."""

from importlib.resources import files
from pathlib import Path
from typing import get_args

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from portfolio.core.findings import Kind
from portfolio.reporting import formatter, titles

_PLOTLY_PATH = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
ASSETS = {path.name: path for path in (_PLOTLY_PATH, *(Path(__file__).parent / "static").iterdir())}


def _get_asset_url(name: str) -> str:
    return f"/static/{name}?v={ASSETS[name].stat().st_mtime_ns:x}"


templates = Environment(
    loader=PackageLoader("portfolio.reporting"),
    autoescape=select_autoescape(disabled_extensions=["txt"], default=True),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
templates.filters |= {
    "date": formatter.format_date,
    "number": formatter.format_number,
    "count_of": formatter.format_count,
    "heading": formatter.format_heading,
    "capitalize_first": formatter.capitalize_first,
    "event": formatter.format_event,
    "yearly_saving": formatter.compute_yearly_saving,
    "type_title": titles.format_type_title,
    "skipped_rules": titles.list_skipped_rules,
    "equipment_label": titles.get_equipment_label,
}
templates.globals |= {
    "KINDS": get_args(Kind),
    "STATUS_LABELS": formatter.STATUS_LABELS,
    "REPAIR_LABELS": formatter.REPAIR_LABELS,
    "SECTION_LABELS": formatter.SECTION_LABELS,
    "asset_url": _get_asset_url,
}
