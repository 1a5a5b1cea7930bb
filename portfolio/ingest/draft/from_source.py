"""Drafts machines from a live source that portfolio.toml already defines."""

from pathlib import Path
from tempfile import TemporaryDirectory

from portfolio.config.loader import load_config, parse_config
from portfolio.config.sources import get_live_source_configs
from portfolio.config.tables import CONFIG_FILE_NAME
from portfolio.core.errors import InputError
from portfolio.core.text import decode_text, format_suggestion
from portfolio.ingest.draft import Draft, draft_config
from portfolio.ingest.draft.toml_writer import make_slug
from portfolio.ingest.sources.connector import SourceError
from portfolio.ingest.sources.live import write_source_snapshot


def draft_from_source(
    directory: str | Path, source: str, timezone: str | None = None, building: str | None = None
) -> Draft:
    """Draft the equipment of `[sources.SOURCE]` in the workspace at `directory`."""
    configs = get_live_source_configs(load_config(Path(directory)))
    if source not in configs:
        advice = format_suggestion(source, configs) if configs else "add that table first"
        raise InputError(f"{CONFIG_FILE_NAME} has no [sources.{source}]; {advice}")
    with TemporaryDirectory() as temporary:
        try:
            path = write_source_snapshot(configs[source], Path(directory), Path(temporary, make_slug(source)))
        except SourceError as error:
            raise InputError(f"source {source!r}: {error}") from None
        return draft_config([path], timezone, building, source)


def append_draft(directory: str | Path, draft: Draft) -> None:
    """Add `draft` to a portfolio.toml that has no buildings yet."""
    path = Path(directory) / CONFIG_FILE_NAME
    text = decode_text(path.read_bytes())
    if parse_config(text).buildings:
        raise InputError(
            f"{path} already has buildings, and is unchanged; use --print to see a draft to copy from"
        )
    parse_config(text := f"{text.rstrip()}\n\n{draft.text}")
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
