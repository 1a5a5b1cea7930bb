"""Quality codes and status flags, as building systems and historians write them beside a value."""

import re
from enum import Enum, auto
from functools import lru_cache

from portfolio.core.text import normalize_identifier, normalize_text


class Quality(Enum):
    GOOD = auto()
    BAD = auto()
    EVENT = auto()  # the row records an event of the log, such as a clock change, and no sample
    UNKNOWN = auto()


OPC_GOOD_CODES = range(192, 256)  # OPC DA and Ignition; higher Ignition codes are uncertain, bad or errors
OPC_GOOD = str(OPC_GOOD_CODES.start)
# Niagara's status bits for an alarm (8), an override (32) and an unacknowledged alarm (128). An 8 alone is
# left out, since OPC uses it for "not connected".
NIAGARA_GOOD_CODES = (0, 32, 40, 128, 136, 160, 168)

# Alarmed and overridden values are real measurements.
_GOOD_WORDS = frozenset(
    {"ok", "okay", "good", "normal", "reliable", "valid", "online", "success", "gut"}
    | {"alarm", "inalarm", "unackedalarm", "offnormal", "warning", "overridden", "override", "manual"}
)
BAD_WORDS = frozenset(
    {"down", "fault", "faulted", "stale", "disabled", "null", "bad", "uncertain", "unreliable", "offline"}
    | {"error", "invalid", "fail", "failed", "failure", "comm", "lost", "not", "questionable"}
)
# Whole codes, normalized: BACnet's reliability values and log record types, and Desigo's trend states.
_GOOD_CODES = (
    "nofault(detected)?|noerror|(real|enum|enumerated|unsigned|signed|integer|boolean|bitstring)value"
)
_BAD_CODES = "no(sensor|output|data|value)|(over|under)range|(open|shorted)loop|outof(service|range)|com"
_EVENT_CODES = "time(change|shift|sync|synchroni[sz]ation)|log(status|enabled|disabled|interrupted)"
_EVENT_CODES += "|(buffer|log)?purged?|rollover"
# Siemens Insight: -N- is normal, *A* in alarm and *F* failed.
_SYMBOLS = {"-n-": Quality.GOOD, "*a*": Quality.GOOD, "*f*": Quality.BAD}


def split_words(text: str) -> set[str]:
    """Return the lower-case words of `text`, also splitting `Value_Fault` and `DataLost`."""
    return set(re.findall(r"[^\W\d_]+", normalize_text(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))))


@lru_cache(maxsize=2**12)
def classify_quality(code: str, is_opc: bool = False) -> Quality:
    """Classify a quality `code`. An empty one is good.

    Zero is good in OPC UA and Niagara, but bad in OPC DA. `is_opc` says that the codes are OPC DA's.
    """
    text, key = normalize_text(code), normalize_identifier(code)
    if text in _SYMBOLS:
        return _SYMBOLS[text]
    if (flags := parse_bacnet_flags(text)) is not None:
        _in_alarm, fault, _overridden, out_of_service = flags
        return Quality.BAD if fault or out_of_service else Quality.GOOD
    if number := re.fullmatch(r"(\d{1,10})(\.0*)?", text):
        if int(number[1]) in OPC_GOOD_CODES or (not is_opc and int(number[1]) in NIAGARA_GOOD_CODES):
            return Quality.GOOD
        return Quality.BAD if is_opc else Quality.UNKNOWN
    if not text.strip("{}[]()- ") or re.fullmatch(_GOOD_CODES, key):
        return Quality.GOOD
    if re.fullmatch(f"(value)?({_EVENT_CODES})", key):
        return Quality.EVENT
    words = split_words(code)
    if words & BAD_WORDS or re.search(f"({_BAD_CODES})$", key) or "*f*" in text:
        return Quality.BAD
    return Quality.GOOD if words & _GOOD_WORDS or "-n-" in text else Quality.UNKNOWN


def parse_bacnet_flags(text: str) -> list[bool] | None:
    """Parse BACnet's four status flags from forms such as `[0, 1, 0, 0]`, `{F,T,F,F}` or `0100`."""
    bits = re.sub(r"[\W_]+", "", text.lower().replace("true", "t").replace("false", "f"))
    return [bit in "1t" for bit in bits] if re.fullmatch("[01]{4}|[tf]{4}", bits) else None


def is_record_type(code: str) -> bool:
    """Return whether `code` is the type of a BACnet trend record that holds a value, such as `realValue`."""
    key = normalize_identifier(code)
    return key.endswith("value") and bool(re.fullmatch(_GOOD_CODES, key))
