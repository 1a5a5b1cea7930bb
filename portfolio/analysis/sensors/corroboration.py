"""Decides whether an estimated offset is the sensor's, or whether the process may have changed.

A sensor's offset is the same in every operating state and against every other measurement of the same air.
A process change is not. An offset is therefore a sensor fault only with independent corroboration.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from portfolio.analysis.sensors.bias_estimation import BiasEstimate, BiasState
from portfolio.analysis.sensors.records import Balance, BalanceCheck

MIXING_BALANCES: set[Balance] = {"mixing", "full_outdoor_air"}
# These compare the sensor with another measurement of the same air, so each can also refute an offset.
DIRECT_BALANCES: set[Balance] = {*MIXING_BALANCES, "idle_coil", "fan_off", "downstream", "outdoor_reference"}
# The active coil is an energy balance too, but it depends on water temperatures that are not measured.
PHYSICAL_BALANCES: set[Balance] = {*DIRECT_BALANCES, "active_coil"}
# Log likelihood ratios of the estimated offset against none, within one balance.
MIN_SUPPORT, MIN_STRONG_SUPPORT, MAX_REFUTING_SUPPORT = 1.0, 2.0, -3.0
# Two offsets agree within this fraction of their size, or this many standard deviations.
AGREEMENT_FRACTION, AGREEMENT_Z_SCORE = 0.35, 2.5
MIN_PERSISTENT_DAYS = 3  # for a direct balance alone
MAX_LOOP_RESPONSE_SECONDS = 2 * 3600  # from a step in a controlled sensor to the change that it causes


def corroborate_estimate(
    estimate: BiasEstimate, checks: Sequence[BalanceCheck], state: BiasState | None
) -> BiasEstimate:
    """Set the corroboration fields of `estimate`.

    `checks` are the day's balance checks and the recent isolated steps, and `state` is the previous day's.
    An offset is corroborated by any of: an isolated step of its size; other outdoor sensors; a physical
    balance and a second balance that agree; a direct balance alone on MIN_PERSISTENT_DAYS days. It then
    stays corroborated until it ends.
    """
    checks = [check for check in checks if check.point == estimate.hypothesis.point]
    if state and state.is_corroborated:
        estimate = _drop_uncorroborated_changes(estimate, checks)
    steps = list(_iter_explaining_steps(estimate, [check for check in checks if check.balance == "step"]))
    comparisons = list(_iter_comparisons(estimate, [check for check in checks if check.balance != "step"]))
    supporting = [
        (check, support)
        for check, offset, support in comparisons
        if support >= MIN_SUPPORT and _is_in_agreement(check.offset, offset, check.std)
    ]
    balances = {check.balance for check, _ in supporting}
    strong = {check.balance for check, support in supporting if support >= MIN_STRONG_SUPPORT}
    refuting = {check.balance for check, _, support in comparisons if support <= MAX_REFUTING_SUPPORT}
    # Model error or a second faulty sensor can distort one balance, so two direct measurements outweigh it.
    is_refuted = bool(refuting & DIRECT_BALANCES) and len(strong & DIRECT_BALANCES) + bool(steps) < 2
    is_steady = state is not None and _is_in_agreement(state.offset, estimate.segments[-1].offset, 0)
    supported_day_count = state.supported_day_count if state and is_steady and not is_refuted else 0
    supported_day_count += bool(strong & DIRECT_BALANCES) and not is_refuted
    # The two mixing balances share their sensors' siting errors, so one day of both is not enough.
    has_second_balance = len(balances) > 1 and (balances != MIXING_BALANCES or supported_day_count > 1)
    is_confirmed_by_step = bool(steps and estimate.has_isolated_step)
    is_corroborated_today = (
        is_confirmed_by_step
        or "outdoor_reference" in strong
        or (not is_refuted and bool(steps or (strong & PHYSICAL_BALANCES and has_second_balance)))
        or (supported_day_count >= MIN_PERSISTENT_DAYS and bool(strong))
    )
    corroboration = state.corroboration if state else ()
    if is_corroborated_today:
        # Earlier checks stay as evidence, until a check of the same balance replaces them.
        latest = {
            check.balance: check for check in (*corroboration, *steps, *(check for check, _ in supporting))
        }
        corroboration = tuple(latest.values())
    return replace(
        estimate,
        confirmed_by_step=is_confirmed_by_step or bool(state and state.confirmed_by_step),
        corroboration=corroboration,
        supported_day_count=supported_day_count,
        observed_day_count=(state.observed_day_count if state else 0) + estimate.is_observed,
        is_setpoint_error={check.balance for check, _, _ in comparisons} == {"setpoint"},
    )


def attribute_to_controlled_sensor(
    estimate: BiasEstimate, steps: Sequence[BalanceCheck], day_start: int
) -> BiasEstimate:
    """Attribute a new, uncorroborated offset to another sensor whose isolated step immediately preceded it.

    This is for equipment whose control loops are unknown. A loop returns a biased reading to its set point,
    so that the lasting change appears in a neighbouring sensor.
    """
    onset = estimate.segments[-1].start or day_start
    candidates = [step for step in steps if 0 <= onset - step.time <= MAX_LOOP_RESPONSE_SECONDS]
    if len(candidates) != 1 or candidates[0].point == estimate.hypothesis.point:
        return estimate
    return replace(estimate, corroboration=tuple(candidates))


def _drop_uncorroborated_changes(estimate: BiasEstimate, checks: Sequence[BalanceCheck]) -> BiasEstimate:
    """Keep a known offset through the day, except for changes that a step or a physical balance shows."""
    segments = estimate.segments[:1]
    for segment in estimate.segments[1:]:
        previous, start = segments[-1].offset, segment.start or 0
        if any(
            check.time == start
            if check.balance == "step"
            else check.balance in PHYSICAL_BALANCES
            and check.time >= start
            and _compute_support(check, segment.offset) - _compute_support(check, previous)
            >= MIN_STRONG_SUPPORT
            for check in checks
        ):
            segments.append(segment)
    return replace(estimate, segments=segments)


def _compute_support(check: BalanceCheck, offset: float) -> float:
    """Return the log likelihood ratio of `offset` against none, given `check`."""
    return offset * (check.offset - offset / 2) / check.std**2


def _iter_comparisons(
    estimate: BiasEstimate, checks: Sequence[BalanceCheck]
) -> Iterator[tuple[BalanceCheck, float, float]]:
    """Yield each check within a faulty segment, that segment's offset, and their log likelihood ratio."""
    for check in checks:
        segment = next(one for one in reversed(estimate.segments) if (one.start or 0) <= check.time)
        if segment.is_faulty:
            yield check, segment.offset, _compute_support(check, segment.offset)


def _iter_explaining_steps(estimate: BiasEstimate, steps: Sequence[BalanceCheck]) -> Iterator[BalanceCheck]:
    """Yield the steps that account for a whole faulty segment: they began it, or they ended it."""
    ends = [*(segment.start for segment in estimate.segments[1:]), None]
    for segment, end in zip(estimate.segments, ends, strict=True):
        for step in steps if segment.is_faulty else ():
            if step.time == end:
                offset = -step.offset
            elif end is None or step.time < end:
                # Later steps count too, so that a step which was reversed explains nothing.
                offset = sum(
                    other.offset for other in steps if step.time <= other.time < (end or float("inf"))
                )
            else:
                continue
            if _is_in_agreement(offset, segment.offset, 0) and _is_in_agreement(
                abs(step.offset), abs(offset), 0
            ):
                yield step


def _is_in_agreement(measured: float, offset: float, std: float) -> bool:
    return abs(measured - offset) <= max(AGREEMENT_FRACTION * abs(offset), AGREEMENT_Z_SCORE * std)
