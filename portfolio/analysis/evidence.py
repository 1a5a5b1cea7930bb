"""The stored output of stage 1 for one equipment-day. It depends on no other day."""

from portfolio.analysis.classifier import CLASSIFIER_RESULT, Diagnosis
from portfolio.analysis.guideline36 import FaultCondition
from portfolio.analysis.interfaces import RuleResult
from portfolio.analysis.sensors.evidence import SensorEvidence
from portfolio.core.findings import Finding
from portfolio.core.points import SUPPLY_AIR_TEMP


class Evidence(SensorEvidence):
    failure: str | None = None
    data_interval: tuple[int, int] | None = None  # from the first sample to the end of the last
    steady_state_interval: tuple[int, int] | None = None  # the same for steady-state running
    running_hours: float = 0.0
    unknown_hours: float = 0.0  # without a run state
    assessed_hours: float = 0.0
    skip_reason: str = ""  # why some or all of the machine could not be assessed
    diagnosis: Diagnosis | None = None
    rule_results: dict[str, RuleResult] = {}  # by rule name; the classifier's is among them
    symptoms: tuple[FaultCondition, ...] = ()

    @classmethod
    def from_failure(cls, reason: str) -> Evidence:
        return cls(failure=reason)

    @property
    def mechanical(self) -> tuple[Finding, ...]:
        """The classifier's candidate faults, which compete with sensor faults in stage 2."""
        result = self.rule_results.get(CLASSIFIER_RESULT)
        return result.findings if result else ()

    @property
    def has_supply_air_fault(self) -> bool:
        """Whether a rule found supply air off its set point, or a coil without effect."""
        return any(
            (finding.kind, finding.component) == ("performance", SUPPLY_AIR_TEMP)
            or finding.fault == "unavailable"
            for name, result in self.rule_results.items()
            for finding in result.findings
            if name != CLASSIFIER_RESULT
        )
