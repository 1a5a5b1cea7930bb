"""Text search over faults, by the words that the pages display.

Titles are not stored, so each search term is first resolved against the small set of names in use
(buildings, machines, assignees and titles). The resulting conditions can use indexes. A term that matches no
name is searched for in the faults' sentences and notes instead.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Column, ColumnElement, Connection, FromClause, and_, exists, false, func, or_, select

from portfolio.core.findings import FaultRef
from portfolio.core.text import normalize_text
from portfolio.reporting.titles import list_title_variants
from portfolio.storage.database.follow_up_schema import follow_up, follow_up_event
from portfolio.storage.database.schema import building, fault, fault_span, machine

_WORD_PATTERN = re.compile(r"[^\W_]+")
_FAULT_ID_PATTERN = re.compile(r"[0-9a-f]{8,16}")  # a shorter prefix could also be a machine's name


@dataclass(frozen=True)
class _Title:
    """The faults of one type whose magnitude is in `magnitude_range` (low, high], or any if that is None."""

    kind: str
    component: str
    fault: str
    magnitude_range: tuple[float, float] | None = None


@dataclass(frozen=True)
class _Matches:
    buildings: list[str]
    machine_names: list[str]
    assignees: list[str]
    titles: list[_Title]


def split_words(text: str) -> list[str]:
    return _WORD_PATTERN.findall(normalize_text(text))


def list_distinct_values(connection: Connection, column: Column[str]) -> Sequence[str]:
    """Return the distinct non-null values of an indexed `column`, with one index lookup for each."""
    values = select(func.min(column).label("value")).cte("distinct_values", recursive=True)
    values = values.union_all(
        select(select(func.min(column)).where(column > values.c.value).scalar_subquery()).where(
            values.c.value.is_not(None)
        )
    )
    return connection.scalars(select(values.c.value).where(values.c.value.is_not(None))).all()


def build_search_conditions(
    connection: Connection, text: str, faults: FromClause
) -> list[ColumnElement[bool]]:
    """Return one condition for each word of `text`, on `faults` outer-joined to `follow_up`."""
    terms = split_words(text)
    if not terms:
        return [false()] if text.strip() else []
    building_names = connection.scalars(select(building.c.name)).all()
    machine_names = connection.scalars(select(machine.c.name).distinct()).all()
    assignees = list_distinct_values(connection, follow_up.c.assignee)
    titles = _list_titles(connection)

    def find_matches(term: str, is_match: Callable[[str, str], bool]) -> _Matches:
        def matches_word(name: str) -> bool:
            return term in normalize_text(name) and any(is_match(word, term) for word in split_words(name))

        return _Matches(
            buildings=list(filter(matches_word, building_names)),
            machine_names=list(filter(matches_word, machine_names)),
            assignees=list(filter(matches_word, assignees)),
            titles=[title for title, title_text in titles if matches_word(title_text)],
        )

    conditions = []
    for term in terms:
        # Whole words take precedence, so that "ahu1" does not match ahu10, nor "Al" match Alice.
        alternatives = _match_names(find_matches(term, str.__eq__), faults)
        alternatives = alternatives or _match_names(find_matches(term, str.startswith), faults)
        if _FAULT_ID_PATTERN.fullmatch(term):
            alternatives.append(faults.c.id.between(term.ljust(16, "0"), term.ljust(16, "f")))
        conditions.append(or_(*alternatives) if alternatives else _match_sentences(term, faults))
    return conditions


def _list_titles(connection: Connection) -> list[tuple[_Title, str]]:
    """Return each title that a stored fault can have, with the text by which to find it."""
    titles = []
    for kind, component, name in connection.execute(
        select(*fault.c["kind", "component", "fault"]).distinct()
    ):
        titles.append((_Title(kind, component, name), f"{kind} {component} {name}"))
        for magnitude_range, text in list_title_variants(kind, FaultRef(component, name)):
            titles.append((_Title(kind, component, name, magnitude_range), text))
    return titles


def _match_names(matches: _Matches, faults: FromClause) -> list[ColumnElement[bool]]:
    titles = dict.fromkeys(matches.titles)
    conditions = [
        _match_title(title, faults)
        for title in titles
        # A range is redundant if the title also matches at any magnitude.
        if not title.magnitude_range or replace(title, magnitude_range=None) not in titles
    ]
    if matches.buildings:
        conditions.append(faults.c.building.in_(matches.buildings))
    if matches.assignees:
        conditions.append(follow_up.c.assignee.in_(matches.assignees))
    if matches.machine_names:
        own_name = func.substr(faults.c.machine, func.length(faults.c.building) + 2)
        is_shared = func.json_array_length(faults.c.machines) > 1
        affects_match = exists().where(
            fault_span.c.fault_id == faults.c.id,
            fault_span.c.machine == machine.c.id,
            machine.c.name.in_(matches.machine_names),
        )
        conditions += [own_name.in_(matches.machine_names), is_shared & affects_match]
    return conditions


def _match_title(title: _Title, faults: FromClause) -> ColumnElement[bool]:
    conditions = [faults.c[name] == getattr(title, name) for name in ("kind", "component", "fault")]
    if title.magnitude_range:
        low, high = title.magnitude_range
        conditions += [faults.c.magnitude > low, faults.c.magnitude <= high]
    return and_(*conditions)


def _match_sentences(term: str, faults: FromClause) -> ColumnElement[bool]:
    pattern = rf"(?i)(^|\W){term}(\W|$)"  # `term` has only letters and digits
    in_notes = select(follow_up_event.c.fault_id).where(follow_up_event.c.note.regexp_match(pattern))
    return faults.c.why.regexp_match(pattern) | faults.c.id.in_(in_notes)
