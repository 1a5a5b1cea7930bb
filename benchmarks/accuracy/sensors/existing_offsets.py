"""±3 K on one air temperature from the first sample on, so that no healthy baseline exists."""

from collections.abc import Sequence

from benchmarks.accuracy.sensors.in_memory import analyse_days, select_offset_findings, train_model
from benchmarks.accuracy.sensors.protocol import TEMPERATURES, generate_healthy_records
from portfolio.analysis.evaluation.fault_injection import inject_offset
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import DayWindow

OFFSET_K = 3.0


def find_offsets(machine: Equipment, days: Sequence[DayWindow]) -> tuple[dict[str, float], set[str]]:
    """Train on `days` and analyse them. Return the last day's offsets, and every sensor that was blamed."""
    findings = analyse_days(machine, days, train_model(machine, days))
    final = {
        finding.component: finding.magnitude for finding in select_offset_findings(findings[days[-1].date])
    }
    return final, {finding.component for day in findings.values() for finding in select_offset_findings(day)}


def main() -> None:
    outcomes = []
    for name, machine, days in generate_healthy_records():
        print(f"{name}, unchanged: blamed {', '.join(find_offsets(machine, days)[1]) or 'none'}", flush=True)
        for number, point in enumerate(TEMPERATURES):
            offset = OFFSET_K * (-1) ** number
            final, blamed = find_offsets(machine, [inject_offset(day, point, offset) for day in days])
            outcomes.append(point in final)
            result = f"named as {final[point]:+.1f} K" if point in final else "missed"
            print(
                f"  {point} {offset:+.0f} K: {result}; also blamed: {', '.join(blamed - {point}) or 'none'}"
            )
    print(f"Named by the last day: {sum(outcomes)} of {len(outcomes)} (target ≥ 10 of 12)")


if __name__ == "__main__":
    main()
