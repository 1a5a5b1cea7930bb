"""Decoding, comparing and formatting text."""

import difflib
import io
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

lazy import chardet

from portfolio.core.errors import InputError

# Unrestricted, a detector takes the degree sign in a table of numbers for an Asian code page.
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_TYPOGRAPHY = str.maketrans("\u2010\u2013\u2014\u2212\u2018\u2019\u201c\u201d", "----''\"\"", "\u200b\ufeff")


def detect_encoding(data: bytes) -> str | None:
    """Return the encoding of `data`, which may be the start of a file, or None if it is not text."""
    return chardet.detect(data, include_encodings=ENCODINGS, no_match_encoding="utf-8")["encoding"]


def decode_text(data: bytes) -> str:
    """Return the text of a small file, with Unix line endings."""
    if not (encoding := detect_encoding(data)):
        raise InputError("the file is not text")
    return io.TextIOWrapper(io.BytesIO(data), encoding, errors="replace").read()


def normalize_text(text: str) -> str:
    """Return `text` without differences of case, width, spacing or typography."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return " ".join(text.casefold().split())


@lru_cache(maxsize=2**12)
def normalize_identifier(text: str) -> str:
    """Return the lower-case letters and digits of `text`, so that `AHU_5-1` equals `ahu 5 1`."""
    return re.sub(r"[\W_]+", "", normalize_text(text))


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Format the end of an error message: the `choices` closest to an unknown `word`."""
    known = {normalize_text(choice): choice for choice in choices}
    if closest := difflib.get_close_matches(normalize_text(word), known, n=3, cutoff=0.7):
        return "did you mean " + " or ".join(repr(known[match]) for match in closest) + "?"
    return f"choose from {format_name_list(known.values())}" if known else "there are none"


def format_name_list(names: Iterable[str], limit: int = 12) -> str:
    """Format the first `limit` of `names` in quotes, followed by a count of the rest."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(repr(name) for name in names[:limit]) + more


def format_step(seconds: int) -> str:
    """Format a step as portfolio.toml writes it, such as `15min`."""
    size, name = next(unit for unit in ((3600, "h"), (60, "min"), (1, "s")) if seconds % unit[0] == 0)
    return f"{seconds // size}{name}"
