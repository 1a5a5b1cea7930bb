"""Splits a point's name into canonical words, such as `SuplAirTempSp` into supply, temp and setpoint."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

from portfolio.ingest.sources.column_names import split_unit

OTHER = "other"  # the word for any qualifier that no standard point has
SHORT_TOKEN_PENALTY, LONG_TOKEN_PENALTY, ACRONYM_PENALTY = 1, 2, 1
MAX_READINGS, MAX_COMPOUND_LENGTH = 64, 40

# Canonical words, and their spellings. A spelling under several keys is ambiguous, and the values decide.
_SPELLINGS = {
    "supply": "supply supp sup sa s zuluft",
    "discharge": "discharge disch dischg dis da leaving downstream outlet",
    "inlet": "inlet entering primary upstream",
    "return": "return ret rtn ra extract abluft",
    "mixed": "mixed mixing mix ma mischluft",
    "outdoor": "outdoor outside outdoors out oa osa oda ambient amb fresh economizer economiser econ aussen",
    "zone": "zone zn space room rm raum",
    "weather": "weather",
    "temp": "temperature temp tmp t drybulb db",
    "humidity": "humidity hum rh h",
    "pressure": "pressure press pres pr static stc p sp",
    "flow": "flow airflow cfm vol volume f",
    "setpoint": "setpoint setpt stpt spt stp set sp sollwert",
    "effective": "effective eff active",
    "fan": "fan vfd vsd blower f",
    "speed": "speed spd sp frequency hz",
    "status": "status sts stat st state proof run running s",
    "command": "command cmd cmnd comd control ctl signal sig output out o c s demand ss "
    "modulation start stop",
    "position": "position pos posn feedback fdbk fbk fb",
    "percent": "percent percentage pct capacity",
    "damper": "damper dampers dmpr dpr",
    "valve": "valve vlv v",
    "cooling": "cooling cool clg cc dx",
    "heating": "heating heat htg hc hot ht gas burner",
    "cooling water": "chilled chw chwc cw",
    "heating water": "hw hhw hwc steam",
    "heating preheat": "preheat pht ph phc",
    "reheat": "reheat rht rh",
    "stage": "stage stages",
    "compressor": "compressor comp",
    "coil": "coil",
    "water": "water",
    "duct": "duct",
    "occupied": "occupied occupancy occ",
    "mode": "mode schedule",
    "enable": "enable ena",
    "total": "total",
    "power": "power kw amps",
    "terminal": "vav terminal box",
    "": "air ahu ah rtu unit actual act indicator point value present sensor trend dry bulb average avg on "
    "off relative rate reading intake ref",
    "supply fan": "sf saf",
    "supply flow": "saf",
    "supply fan speed": "sfs",
    "supply fan status": "sfs",
    "supply pressure": "ssp dsp",
    "zone temp": "zt znt",
    "outdoor temp": "osat",
    "outdoor damper": "oad",
    "mixed damper": "mad",
    "cooling valve": "ccv chwv cwv",
    "heating valve": "hcv hwv",
    "heating preheat valve": "phv",
    "reheat valve": "rhv",
    OTHER: "exhaust ea ef rf relief minimum min maximum max high low hi lo limit alarm fault co2 dew wet "
    "dewpoint wetbulb enthalpy pump boiler chiller loop filter velocity lockout override reset fcu "
    "building bldg deck bypass humidifier dehumidification differential dp delta drop computed "
    "calculated avoided load energy unoccupied unocc standby stby night deadband offset adjust error "
    "request runtime hours wheel recovery smoke freeze forecast other",
}
_AIR_STREAMS = {"s": "supply", "d": "discharge", "r": "return", "m": "mixed", "o": "outdoor", "z": "zone"}
_QUANTITIES = {"t": ["temp"], "p": ["pressure"], "h": ["humidity"], "f": ["fan"], "d": ["damper"]}
_LOCATIONS = {"north", "south", "east", "west"}  # "east" is not EA and ST

type Meanings = list[frozenset[str]]


def _index_spellings() -> dict[str, Meanings]:
    index: dict[str, Meanings] = {}
    for words, spellings in _SPELLINGS.items():
        for spelling in spellings.split():
            index.setdefault(spelling, []).append(frozenset(words.split()))
    for (initial, stream), letter in product(_AIR_STREAMS.items(), "tph"):
        # SAT is "supply air temperature", and TAS "temperature, air, supply".
        for acronym in (f"{initial}a{letter}", *([f"ta{initial}"] if letter == "t" else [])):
            index.setdefault(acronym, [frozenset([stream, *_QUANTITIES[letter]])])
    return index


_MEANINGS = _index_spellings()
_COMPOUND_PARTS = sorted((spelling for spelling in _MEANINGS if len(spelling) > 1), key=len, reverse=True)


class Reading(NamedTuple):
    """One interpretation of a name."""

    words: frozenset[str]
    penalty: int = 0  # for the tokens that have no known meaning


@lru_cache(maxsize=2**12)
def parse_name(name: str) -> tuple[Reading, ...]:
    """Return the readings of `name`: one for each combination of its ambiguous tokens' meanings."""
    name = split_unit(name)[0]
    name = re.sub(r"(?i)(temp|temperature|[a-z]at)[ _][fc]$", r"\1", name)  # a scale, not a flow or command
    name = re.sub(r"(?i)co2", f" {OTHER} ", name)  # tokens have no digits
    name = re.sub(r"\((.*?)\)", lambda match: f" {OTHER} " if _has_qualifier(match[1]) else " ", name)
    name = re.sub(r"(?i)stpt|(?<=[A-Z]{2})tmp", lambda match: f" {match[0].lower()} ", name)  # not St, Pt
    alternatives: list[Meanings] = []
    penalty = 0
    for token in _iter_tokens(name):
        if meanings := _look_up_token(token.lower()):
            alternatives += meanings
        elif token.isupper() and (acronym := _expand_acronym(token.lower())):
            alternatives.append(acronym)
            penalty += ACRONYM_PENALTY
        else:
            penalty += LONG_TOKEN_PENALTY if len(token) > 2 else SHORT_TOKEN_PENALTY
    combinations = islice(product(*alternatives), MAX_READINGS)
    word_sets = dict.fromkeys(frozenset().union(*words) for words in combinations)
    # Beside a word for pressure, SP is the set point and not a repetition.
    redundant = {words - {"setpoint"} for words in word_sets if "setpoint" in words}
    return tuple(Reading(words, penalty) for words in word_sets if words not in redundant)


def parse_terms(terms: list[str], unknown: str = "") -> frozenset[str]:
    """Return the words for a model's `terms`, which are spelled out. An unknown term becomes `unknown`."""
    fallback = [frozenset(unknown.split())]
    return frozenset().union(*(_MEANINGS.get(term.lower(), fallback)[-1] for term in terms))


def _iter_tokens(name: str) -> Iterator[str]:
    """Split `name` at non-letters and at changes of case, unless those cut a known spelling, as in ChWVlv."""
    for segment in re.findall("[A-Za-z]+", name):
        tokens = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", segment)
        is_miscut = not all(_look_up_token(token.lower()) for token in tokens) and _split_compound(
            segment.lower()
        )
        yield from [segment] if is_miscut else tokens


def _has_qualifier(remark: str) -> bool:
    return OTHER in parse_terms(re.findall("[A-Za-z]+", remark))


def _look_up_token(token: str) -> list[Meanings]:
    if token in _LOCATIONS:
        return []
    if token not in _MEANINGS and (words := _expand_abbreviation(token)):
        return [list(dict.fromkeys(meaning for word in words for meaning in _MEANINGS[word]))]
    return [_MEANINGS[part] for part in _split_compound(token) or ()]


@lru_cache(maxsize=2**12)
def _expand_abbreviation(token: str) -> tuple[str, ...]:
    """Return the words that `token` shortens by dropping vowels or its ending, as `dsch` does `discharge`."""
    if len(consonants := _drop_vowels(token)) < 3:
        return ()
    pattern = re.compile(".*?".join(token[:MAX_COMPOUND_LENGTH]))
    words = [
        word
        for word in _COMPOUND_PARTS
        if len(word) > len(token) and _drop_vowels(word).startswith(consonants) and pattern.match(word)
    ]
    return tuple(reversed(words))


@lru_cache(maxsize=2**12)
def _drop_vowels(word: str) -> str:
    collapsed = re.sub(r"([^aeiou])\1", r"\1", word)
    return collapsed[0] + re.sub("[aeiou]", "", collapsed[1:])


@lru_cache(maxsize=2**12)
def _split_compound(token: str) -> tuple[str, ...] | None:
    """Split a token such as `tempspt` into known spellings, or return None."""
    if token in _MEANINGS or not token:
        return (token,) if token else ()
    splits = [
        (part, *rest)
        for part in (_COMPOUND_PARTS if len(token) < MAX_COMPOUND_LENGTH else ())
        if token.startswith(part) and (rest := _split_compound(token[len(part) :])) is not None
    ]
    return min(splits, key=lambda parts: (len(parts), -len(parts[-1])), default=None)  # sa-flow, not saf-low


def _expand_acronym(token: str) -> Meanings:
    """Read the first letter of a three-letter acronym as an air stream, and the last as a quantity."""
    if len(token) != 3 or token[0] not in _AIR_STREAMS:
        return []
    return [frozenset([_AIR_STREAMS[token[0]], word]) for word in _QUANTITIES.get(token[-1], ())]
