"""One cause gives one fault: the findings that a cause explains become its evidence."""

from collections.abc import Sequence

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.interfaces import list_patterns
from portfolio.core.equipment import Equipment
from portfolio.core.findings import Finding


def suppress_symptoms(machine: Equipment, evidence: Evidence, findings: Sequence[Finding]) -> list[Finding]:
    """Drop the findings that a cause explains, and attach their descriptions to that cause."""
    symptoms = {cause: _find_symptoms(machine, cause, findings) for cause in findings}
    suppressed = {symptom for explained in symptoms.values() for symptom in explained}
    return [_attach_evidence(one, symptoms[one], evidence) for one in findings if one not in suppressed]


def is_symptom_of(machine: Equipment, finding: Finding, cause: Finding) -> bool:
    """Return whether the fault type of `cause` suppresses that of `finding`."""
    fault_type = machine.find_fault_type(cause.ref)
    if fault_type is None or finding.ref == cause.ref:
        return False
    return any(pattern in fault_type.suppresses for pattern in list_patterns(finding.ref))


def _find_symptoms(machine: Equipment, cause: Finding, findings: Sequence[Finding]) -> list[Finding]:
    """A symptom that overlaps its cause is explained for the whole day.

    A presumed cause explains only measured performance: it is no evidence about a control loop.
    """
    explained = {
        finding.ref
        for finding in findings
        if finding.start < cause.end
        and cause.start < finding.end
        and (finding.kind == "performance" or not cause.presumed)
        and is_symptom_of(machine, finding, cause)
    }
    return [finding for finding in findings if finding.ref in explained]


def _attach_evidence(cause: Finding, symptoms: Sequence[Finding], evidence: Evidence) -> Finding:
    sentences = list({symptom.fault: symptom.why for symptom in symptoms}.values())
    if cause.kind in ("mechanical", "sensor") and not cause.presumed:
        conditions = [one.description for one in evidence.symptoms if cause.component in one.possible_causes]
        sentences = conditions + sentences
    if not sentences:
        return cause
    own_sentences = () if cause.presumed else cause.evidence
    return cause.replace(evidence=tuple(dict.fromkeys([*own_sentences, *sentences])))
