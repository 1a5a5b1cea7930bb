"""Detects a misspelt standard point name, which would otherwise become an extra sensor without notice."""

import re
from difflib import get_close_matches
from functools import cache

from portfolio.core.text import normalize_identifier, normalize_text

WORD_SIMILARITY, NAME_SIMILARITY = 0.74, 0.92  # about one wrong letter in a word of four, or in a name of 13
# Valid words that name another point: `return_fan_status` is not a misspelling of `supply_fan_status`.
_OTHER_POINT_WORDS = frozenset(
    "exhaust relief zone water preheat reheat precool humidity position feedback power".split()  # noqa: SIM905
)
_SYNONYMS = {
    "temperature": "temp",
    "tmp": "temp",
    "cmd": "command",
    "sp": "setpoint",
    "spt": "setpoint",
    "sts": "status",
    "spd": "speed",
    "outside": "outdoor",
    "discharge": "supply",
    "vlv": "valve",
    "press": "pressure",
    "occupancy": "occupied",
}


@cache
def find_misspelled_point(name: str, standard_names: tuple[str, ...]) -> str | None:
    """Return the standard name that equals `name` but for typos, synonyms, "air", "static" or "command"."""
    words = [_SYNONYMS.get(word, word) for word in re.findall(r"[a-z]+|\d+", normalize_text(name))]
    if any(word.isdigit() or len(word) == 1 for word in words):  # a numbered second sensor
        return None
    vocabulary = _OTHER_POINT_WORDS | {word for standard in standard_names for word in standard.split("_")}
    corrected = [next(iter(get_close_matches(word, vocabulary, 1, WORD_SIMILARITY)), word) for word in words]
    spellings = {_normalize(name), _normalize("".join(corrected))}
    for standard in standard_names:
        forms = (standard, standard.removesuffix("_command"), standard.replace("_static", ""))
        if not spellings.isdisjoint(map(_normalize, forms)):
            return standard
    if set(words) <= vocabulary:
        return None
    return next(iter(get_close_matches(normalize_text(name), standard_names, 1, NAME_SIMILARITY)), None)


def _normalize(name: str) -> str:
    return normalize_identifier(name).replace("air", "")
