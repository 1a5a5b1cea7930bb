"""Column and point names: the units that they state, and the keys by which they are matched."""

import re
import unicodedata

from portfolio.core.text import normalize_identifier
from portfolio.core.units import Unit, find_common_unit

_BRACKETED = r"\s*[(\[{]([^()\[\]{}]*)[)\]}]"
MAX_PATH_LENGTH = 300  # of a name that is split into suffixes


def split_unit(name: str) -> tuple[str, Unit | None]:
    """Split `name` into the name proper and its unit, as in "SAT (°F)", "SAT, °F" or "SAT_degF"."""
    name = unicodedata.normalize("NFKC", name).strip()
    for match in reversed(list(re.finditer(_BRACKETED, name))):
        if unit := find_common_unit(match[1]):
            return name[: match.start()] + name[match.end() :], unit
    unbracketed = re.sub(_BRACKETED, "", name)
    for boundary in list(re.finditer(r"[\s,_]+|(?=[°%])", unbracketed))[-3:]:
        suffix = unbracketed[boundary.end() :]
        # A single letter is more often part of the name, as in OCC_C.
        may_be_unit = boundary.start() and re.search(r"[°%]|.{3}|Pa$|kW$", suffix)
        if may_be_unit and (unit := find_common_unit(suffix)):
            return unbracketed[: boundary.start()], unit
    return name, None


def list_name_keys(name: str) -> set[str]:
    """Return the normalized forms of `name`: whole, without its unit, and without bracketed text."""
    forms = (name, split_unit(name)[0], re.sub(_BRACKETED, "", name))
    return set(map(normalize_identifier, forms)) - {""}


def list_suffix_keys(name: str) -> set[str]:
    """Return the normalized suffixes of a path: `ahu1sat`, `1sat` and `sat` for `Campus/AHU_1.SAT`."""
    forms = (name, re.sub(_BRACKETED, "", split_unit(name)[0]))
    return {
        normalize_identifier(form[separator.end() :])
        for form in forms
        for separator in re.finditer(r"[./\\:|_ ]+", form[:MAX_PATH_LENGTH])
    } - {""}
