"""Reads the air handlers and VAV boxes of a Brick model in Turtle."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any
from urllib.parse import unquote

lazy import rdflib

from portfolio.core.errors import InputError
from portfolio.core.units import find_common_unit
from portfolio.ingest.draft.declared import DeclaredEquipment, DeclaredPoint
from portfolio.ingest.draft.vocabulary import OTHER, parse_name, parse_terms

type Node = Any

_QUDT_UNITS = {
    "FT3-PER-MIN": "cfm",
    "L-PER-SEC": "L/s",
    "M3-PER-SEC": "m3/s",
    "M3-PER-HR": "m3/h",
    "KiloPA": "kPa",
}
# Brick's own subclasses of AHU and Terminal_Unit, which a model uses without defining them.
_CLASSES_BY_KIND = {
    "rtu": r"RTU|Rooftop_Unit",
    "ahu": r"AHU|MAU|DOAS|PAU|DDAHU|\w*Air_Handl(er|ing)_Unit|Makeup_Air_Unit|Dedicated_Outdoor_Air\w*",
    "vav": r"R?VAV|CAV|(Variable|Constant)_Air_Volume_Box\w*",
}
_POINT_CLASS = r"(?i)(\w+_)?(Sensor|Setpoint|Command|Status)"
_INVERSES = {
    "isPointOf": "hasPoint",
    "isPartOf": "hasPart",
    "isLocationOf": "hasLocation",
    "isFedBy": "feeds",
}
_INVERSES |= {inverse: name for name, inverse in _INVERSES.items()} | {"equivalentClass": "equivalentClass"}
_STREAM_WORDS = {"supply", "discharge", "return", "outdoor", "mixed", "cooling", "heating", "reheat", OTHER}


class BrickModel:
    """A graph indexed by subject and predicate name, with inverse relations added."""

    def __init__(self, text: str) -> None:
        graph = rdflib.Graph()
        try:
            graph.parse(data=text, format="turtle", publicID="file:///model")
        except Exception as error:  # the parser raises several unrelated types
            raise InputError(f"it is not valid Turtle: {' '.join(str(error).split()):.120}") from None
        self._targets: dict[tuple[str, str], set[str]] = defaultdict(set)
        for subject, predicate, target in graph:
            name = _get_local_name(str(predicate))
            self._targets[str(subject), name].add(str(target))
            if name in _INVERSES:
                self._targets[str(target), _INVERSES[name]].add(str(subject))
        self.nodes = sorted({node for node, predicate in self._targets if predicate == "type"})
        self._label_counts = Counter(label for node in self.nodes for label in self.get(node, "label"))
        self._suffix_counts = Counter(suffix for node in self.nodes for suffix in _list_suffixes(node))
        self.list_classes = cache(self._list_classes)

    def get(self, node: Node, *predicates: str) -> list[Node]:
        return sorted(target for name in predicates for target in self._targets.get((node, name), ()))

    def walk(self, nodes: list[Node], *predicates: str) -> list[Node]:
        """Return `nodes` and all that `predicates` lead to from them, nearest first."""
        found, seen = list(nodes), set(nodes)
        for node in found:
            targets = [target for target in dict.fromkeys(self.get(node, *predicates)) if target not in seen]
            found += targets
            seen.update(targets)
        return found

    def _list_classes(self, node: Node) -> list[Node]:
        """Return the classes of `node`, with the superclasses that the file states."""
        return self.walk(self.get(node, "type"), "subClassOf", "equivalentClass")

    def is_instance(self, node: Node, class_pattern: str) -> bool:
        return any(re.fullmatch(class_pattern, _get_local_name(name)) for name in self.list_classes(node))

    def get_kind(self, node: Node) -> str:
        return next(
            (kind for kind, pattern in _CLASSES_BY_KIND.items() if self.is_instance(node, pattern)), ""
        )

    def list_labels(self, node: Node) -> list[str]:
        """Return the labels of `node` that no other node has."""
        return [label for label in self.get(node, "label") if self._label_counts[label] == 1]

    def get_unique_name(self, node: Node) -> str:
        """Return the shortest ending of the IRI that no other node has."""
        suffixes = _list_suffixes(node)
        return unquote(
            next((suffix for suffix in suffixes if self._suffix_counts[suffix] <= 1), suffixes[-1])
        )


def read_brick_model(text: str) -> list[DeclaredEquipment]:
    model = BrickModel(text)
    buildings = [node for node in model.nodes if model.is_instance(node, "Building")]
    kinds = {node: kind for node in model.nodes if (kind := model.get_kind(node))}
    names = _build_display_names(model, buildings) | _build_display_names(model, list(kinds))
    machines = []
    for node, kind in kinds.items():
        upstream = [n for n in model.walk([node], "isFedBy", "isPartOf") if kinds.get(n) in ("ahu", "rtu")]
        neighbours = model.walk([node], "isPartOf", "hasLocation") + model.walk(
            [node, *upstream[:1]], "isPartOf", "hasLocation", "feeds"
        )
        building = next(
            (n for n in neighbours if n in buildings), buildings[0] if len(buildings) == 1 else None
        )
        fed_by = names[upstream[0]] if upstream and kind == "vav" else ""
        machine = DeclaredEquipment(names.get(building, ""), names[node], kind, fed_by=fed_by)
        machine.points = list(dict.fromkeys(_iter_points(model, node, kind)))
        machines.append(machine)
    return machines


def _build_display_names(model: BrickModel, nodes: list[Node]) -> dict[Node, str]:
    """Name each of `nodes` by the ending of its IRI, or by its label if that ending is a UUID."""
    names = {node: unquote(_get_local_name(node)) for node in nodes}
    counts = Counter(names.values())
    for node, name in names.items():
        if re.search(r"(?i)[\da-f]{8}", name):
            names[node] = next(iter(model.list_labels(node)), name)
        elif counts[name] > 1:
            names[node] = model.get_unique_name(node)
    return names


def _iter_points(model: BrickModel, machine: Node, kind: str) -> Iterator[DeclaredPoint]:
    context: dict[Node, frozenset[str]] = {machine: frozenset()}
    parts = [machine]
    for whole in parts:
        for part in model.get(whole, "hasPart"):
            if part in context or model.get_kind(part):
                continue
            if model.is_instance(part, _POINT_CLASS):
                yield _build_point(model, part, context[whole])
            else:
                context[part] = context[whole] | _describe_part(model, part)
                parts.append(part)
    if kind == "vav":  # a box's thermostat is often modelled as a point of the zone that it feeds
        zones = [
            node for node in model.get(machine, "feeds") if model.is_instance(node, r"\w*(Zone|Room|Space)")
        ]
        context |= {
            space: frozenset(["zone"]) for space in model.walk(zones, "hasPart") if space not in context
        }
    for owner, words in context.items():
        for point in model.get(owner, "hasPoint"):
            # Some models attach equipment with hasPoint.
            is_equipment = model.is_instance(point, r"(\w+_)?(Fan|Damper|Valve|Pump|Coil)")
            if not is_equipment or model.is_instance(point, _POINT_CLASS):
                yield _build_point(model, point, words)


def _describe_part(model: BrickModel, part: Node) -> frozenset[str]:
    """Return the words of a part's classes. A plain Fan or Damper says which one it is only in its name."""
    words = parse_terms(
        [term for name in model.list_classes(part) for term in _get_local_name(name).split("_")]
    )
    return words if words & _STREAM_WORDS else words | parse_name(_get_local_name(part))[0].words


def _build_point(model: BrickModel, point: Node, context: frozenset[str]) -> DeclaredPoint:
    tags = context
    for class_node in model.get(point, "type"):
        hierarchy = model.walk([class_node], "subClassOf", "equivalentClass")
        standard = next((node for node in hierarchy if re.search(r"/Brick#", node)), None)
        tags |= parse_terms(_get_local_name(class_node).split("_"))
        # Every word of a standard class is meaningful, so an unknown one makes it another point.
        tags |= parse_terms(_get_local_name(standard).split("_"), OTHER) if standard else frozenset()
    if model.is_instance(point, "Occupancy_Sensor|Motion_Sensor"):  # detects people; it is not the mode
        tags |= {OTHER}
    references = model.get(point, "hasExternalReference", "timeseries")
    series_ids = [series_id for node in references for series_id in model.get(node, "hasTimeseriesId")]
    endings = [re.split(r"[./]", name)[-1] for name in (*model.get(point, "label"), _get_local_name(point))]
    description = min(endings, key=lambda name: (not parse_name(name)[0].words, parse_name(name)[0].penalty))
    unit_names = (_get_local_name(node) for node in model.get(point, "hasUnit"))
    unit = next(filter(None, (find_common_unit(_QUDT_UNITS.get(name, name)) for name in unit_names)), None)
    return DeclaredPoint(
        (*series_ids, *model.list_labels(point), model.get_unique_name(point)),
        description,
        tags,
        unit.name if unit else "",
        is_boolean=model.is_instance(point, r"\w*(On_Off|Start_Stop|Run)_(Status|Command)"),
    )


def _get_local_name(node: Node) -> str:
    return re.split("[#/:]", node)[-1]


def _list_suffixes(node: Node) -> list[str]:
    segments = re.split("[#/:]", node)
    return ["/".join(segments[-count:]) for count in range(1, len(segments) + 1)]
