"""Units of measure. Values are converted on input to the stored units: °C, Pa, m³/s and fractions."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

lazy import pint

from portfolio.core.points import Quantity
from portfolio.core.text import normalize_text


@dataclass(frozen=True)
class Unit:
    """A unit whose values convert to the stored unit as `value * scale + offset`."""

    name: str
    symbol: str
    quantity: Quantity
    scale: float = 1.0
    offset: float = 0.0

    def to_stored[Values: Any](self, values: Values) -> Values:
        return values * self.scale + self.offset

    def from_stored[Values: Any](self, values: Values, difference: bool = False) -> Values:
        return (values - (0.0 if difference else self.offset)) / self.scale


STORED_UNITS: dict[Quantity, str] = {
    "temperature": "degC",
    "pressure": "Pa",
    "flow": "m3/s",
    "fraction": "fraction",
}

CELSIUS = Unit("degC", "°C", "temperature")
FAHRENHEIT = Unit("degF", "°F", "temperature", 5 / 9, -160 / 9)
KELVIN = Unit("K", "K", "temperature", 1.0, -273.15)
PASCAL = Unit("Pa", "Pa", "pressure")
PERCENT = Unit("percent", "%", "fraction", 0.01)
PERCENT_CLOSED = Unit("percent_closed", "% closed", "fraction", -0.01, 1.0)
FRACTION = Unit("fraction", "", "fraction")
MILLIAMPERE = Unit("mA", "mA", "other")  # matched by case, since MA stands for mixed air

# The normalized spellings that building systems use. Pint misreads several (F is a farad, cfm a centifermi),
# and takes half a second to load.
_SPELLINGS_BY_UNIT = {
    CELSIUS: "c degc celsius degcelsius centigrade",
    FAHRENHEIT: "f degf fahrenheit degfahrenheit",
    KELVIN: "k degk kelvin degkelvin",
    PASCAL: "pa pascal pascals",
    Unit("kPa", "kPa", "pressure", 1e3): "kpa kilopascal kilopascals",
    Unit("hPa", "hPa", "pressure", 1e2): "hpa mbar hectopascals millibars",
    Unit("bar", "bar", "pressure", 1e5): "bar barg bars",
    Unit("psi", "psi", "pressure", 6894.757293): "psi psig psia psid poundsforcepersquareinch",
    Unit("inH2O", "inH₂O", "pressure", 249.08891): (
        "inh2o inh20 inwc inwg in/wc iwc iwg wc wg inw inchwc inchh2o inwater inofwater inchesofwater"
    ),
    Unit("mmH2O", "mmH₂O", "pressure", 9.80665): "mmh2o mmwc mmwg mmaq millimetersofwater",
    Unit("m3/s", "m³/s", "flow"): "m3/s m3/sec cms cubicmeterspersecond",
    Unit("m3/h", "m³/h", "flow", 1 / 3600): "m3/h m3/hr m3h cmh cubicmetersperhour",
    Unit("L/s", "L/s", "flow", 1e-3): "l/s l/sec lps literspersecond litrespersecond",
    Unit("cfm", "cfm", "flow", 0.3048**3 / 60): "cfm ft3/min scfm cubicfeetperminute",
    Unit("kcfm", "kcfm", "flow", 0.3048**3 / 0.06): "kcfm",
    Unit("gpm", "gpm", "flow", 3.785411784e-3 / 60): "gpm gal/min usgpm usgallonsperminute",
    PERCENT: (
        "% percent percentage pct pcnt %open pctopen %rh rh% %speed percentrelativehumidity 0-100 0-100%"
    ),
    PERCENT_CLOSED: "%closed %close %clsd %shut closed% pctclosed percentclosed",
    FRACTION: "fraction frac ratio 0-1",
    Unit("V", "V", "other"): "v volt volts vdc",
}
_UNCONVERTED_UNITS = "kW W kWh MWh kVA kVAh kVAR kVARh A amps Hz rpm ppm ton tons Btu/h MBH Btu/lb kJ/kg fpm"
_UNITS_BY_SPELLING = {
    spelling: unit for unit, spellings in _SPELLINGS_BY_UNIT.items() for spelling in spellings.split()
} | {name.lower(): Unit(name, name, "other") for name in _UNCONVERTED_UNITS.split()}


def _normalize_spelling(text: str) -> str:
    # A degree sign decoded with the wrong code page becomes "Â°" or "?", and NFKC turns "º" into "o".
    text = re.sub(r"^(â?°|[?\ufffdo](?=\s*[cf]$)|degrees?)", "deg", normalize_text(text))
    return re.sub(r"""[\s._^*"]|(?<=[a-z])-""", "", text)


def find_common_unit(text: str) -> Unit | None:
    """Return the unit that building systems spell as `text`, or None."""
    return MILLIAMPERE if text.strip() == "mA" else _UNITS_BY_SPELLING.get(_normalize_spelling(text))


@cache
def parse_unit(text: str) -> Unit | None:
    """Return the unit spelled `text`: a common one, or any other that Pint knows."""
    return find_common_unit(text) or _parse_with_pint(text.strip())


def _parse_with_pint(text: str) -> Unit | None:
    # Pint evaluates arithmetic, so a tower of powers would never return.
    if not re.fullmatch(r"[^\W\d][^\d]{0,39}(\d[^\d]{0,20}){0,3}", text) or re.search(
        r"\d\W*(\*\*|\^)", text
    ):
        return None
    registry = _get_unit_registry()
    try:
        parsed = registry.Unit(text)
    except Exception:  # Pint's parser lets through whatever its tokenizer and evaluator raise
        return None
    for quantity, stored in (("temperature", "degC"), ("pressure", "Pa"), ("flow", "m**3/s")):
        if parsed.is_compatible_with(stored):
            zero, one = (registry.Quantity(value, parsed).m_as(stored) for value in (0.0, 1.0))
            return Unit(text, f"{parsed:~P}", quantity, one - zero, zero)  # type: ignore[arg-type]
    return Unit(text, f"{parsed:~P}", "other")


@cache
def _get_unit_registry() -> Any:
    return pint.UnitRegistry()


def parse_measurement(text: str, quantity: Quantity) -> float | None:
    """Parse a `quantity` such as "12,000 cfm" into stored units. Return None if `text` is not one."""
    match = re.fullmatch(r"\s*(\d{1,3}(?:[, ]\d{3})+|\d*\.?\d+)\s*([^\d\s.,].*)", text)
    unit = parse_unit(match[2]) if match else None
    if not match or not unit or unit.quantity != quantity:
        return None
    return unit.to_stored(float(re.sub("[, ]", "", match[1])))
