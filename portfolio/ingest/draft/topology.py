"""Finds from the data which air handler feeds a box, and which machines cannot share a building."""

import re
from collections import defaultdict

import numpy as np

from portfolio.core import points
from portfolio.core.timeseries import FloatArray
from portfolio.equipment.vav import points as vav
from portfolio.ingest.draft.behavior import compute_correlation, compute_median
from portfolio.ingest.draft.toml_writer import DraftEntry, EquipmentDraft

MAX_INLET_ERROR_K = 0.5  # an inlet temperature is often the air handler's own reading, passed on
MIN_FEED_CORRELATION, MIN_CORRELATION_MARGIN = 0.6, 0.1
MAX_DUCT_GAIN_K = 6.0
MAX_IDLE_REHEAT = 0.02
MIN_WEATHER_CORRELATION, MAX_WEATHER_DIFFERENCE_K = 0.5, 8.0  # wide, as sun on one sensor adds several K


def link_boxes(machines: list[EquipmentDraft]) -> None:
    """Set `fed_by` of each box without one. A box without a building joins that of its air handler."""
    air_handlers = [machine for machine in machines if machine.kind in ("ahu", "rtu")]
    for box in (machine for machine in machines if machine.kind == "vav" and "fed_by" not in machine.keys):
        options = [unit for unit in air_handlers if not box.building or unit.building == box.building]
        if found := _find_air_handler(box, options):
            box.building, box.keys["fed_by"] = found[0].building, DraftEntry(found[0].name, found[1])
        elif any(_have_common_period(box, unit) for unit in options):
            box.doubts.append("its air follows no air handler's supply air; add fed_by")


def _find_air_handler(
    box: EquipmentDraft, air_handlers: list[EquipmentDraft]
) -> tuple[EquipmentDraft, list[str]] | None:
    """Return the air handler whose supply air the box's air follows, and the doubts about it."""
    air_point = next((p for p in (vav.INLET_AIR_TEMP, vav.DISCHARGE_AIR_TEMP) if p in box.series), None)
    if air_point == vav.INLET_AIR_TEMP:
        times = box.series[air_point].times
        inlet = _resample(box, air_point, times)
        errors = [
            compute_median(np.abs(inlet - _resample(unit, points.SUPPLY_AIR_TEMP, times)))
            for unit in air_handlers
        ]
        matching = [
            unit for unit, error in zip(air_handlers, errors, strict=True) if error < MAX_INLET_ERROR_K
        ]
        if len(matching) == 1:
            return matching[0], []
    scores = []
    for point in (p for p in (vav.INLET_AIR_TEMP, vav.DISCHARGE_AIR_TEMP) if p in box.series):
        times = box.series[point].times
        air = _resample(box, point, times)
        if point == vav.DISCHARGE_AIR_TEMP:
            air[_resample(box, vav.REHEAT_COMMAND, times) > MAX_IDLE_REHEAT] = np.nan
        for index, unit in enumerate(air_handlers):
            supply = _resample(unit, points.SUPPLY_AIR_TEMP, times)
            if compute_median(np.abs(air - supply)) < MAX_DUCT_GAIN_K:
                scores.append((compute_correlation(air, supply), index))
    best_score, best_index = max(scores, default=(0.0, 0))
    if best_score >= MIN_FEED_CORRELATION:
        rivals = {air_handlers[i].name for score, i in scores if score > best_score - MIN_CORRELATION_MARGIN}
        unit = air_handlers[best_index]
        return unit, [f"or it is {name!r}" for name in sorted(rivals - {unit.name})[:2]]
    if len(air_handlers) == 1 and _have_common_period(box, air_handlers[0]):
        return air_handlers[0], ["it is the only air handler, but the temperatures do not confirm it"]
    return None


def name_buildings(machines: list[EquipmentDraft], default_name: str) -> None:
    """Name a building for each machine without one, keeping apart machines whose data shows two sites."""
    site_names = {machine.building for machine in machines} - {""}
    clusters: list[list[EquipmentDraft]] = []
    boxes = defaultdict(list)
    for machine in (machine for machine in machines if not machine.building):
        if "fed_by" in machine.keys:
            boxes[machine.keys["fed_by"].value].append(machine)
            continue
        # Among several named sites, data from another period is more likely from another site.
        fitting = (
            cluster
            for cluster in clusters
            if not _have_different_weather(machine, cluster)
            and (not site_names or _have_common_period(machine, cluster[0]))
        )
        if cluster := next(fitting, None):
            cluster.append(machine)
        else:
            clusters.append([machine])
    for cluster in clusters:
        name = default_name
        if len(clusters) > 1 or site_names:
            name = _derive_site_name(cluster, site_names)
            cluster[0].building_doubts.append("no file names this site; rename it, or merge it with another")
        site_names.add(name)
        for machine in cluster:
            for member in (machine, *boxes[machine.name]):
                member.building = name


def _derive_site_name(cluster: list[EquipmentDraft], used_names: set[str]) -> str:
    prefix = re.split(r"[-\d]", cluster[0].name)[0]
    return prefix if len(prefix) > 3 and prefix not in used_names else f"site-of-{cluster[0].name}"


def _have_different_weather(machine: EquipmentDraft, cluster: list[EquipmentDraft]) -> bool:
    other = next((member for member in cluster if points.OUTDOOR_AIR_TEMP in member.series), None)
    if not other or points.OUTDOOR_AIR_TEMP not in machine.series:
        return False
    times = machine.series[points.OUTDOOR_AIR_TEMP].times
    first, second = (_resample(unit, points.OUTDOOR_AIR_TEMP, times) for unit in (machine, other))
    correlation = compute_correlation(first, second)  # 0 for a stuck sensor, which proves nothing
    is_far = compute_median(np.abs(first - second)) > MAX_WEATHER_DIFFERENCE_K
    return correlation != 0 and (correlation < MIN_WEATHER_CORRELATION or is_far)


def _have_common_period(first: EquipmentDraft, second: EquipmentDraft) -> bool:
    return any(one.overlaps(other) for one in first.series.values() for other in second.series.values())


def _resample(machine: EquipmentDraft, point: str, times: np.ndarray) -> FloatArray:
    """Return `point` at `times` in stored units, or NaN if `machine` lacks it."""
    if point not in machine.series or point not in machine.units:
        return np.full(len(times), np.nan)
    return machine.units[point].to_stored(machine.series[point].resample(times))
