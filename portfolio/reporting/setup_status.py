"""What remains to be done before some machines have results, and the command that does it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from portfolio.core.equipment import Equipment
from portfolio.reporting.queries.models import has_training_attempt
from portfolio.storage.telemetry.cube_store import CubeStore


@dataclass(frozen=True)
class SetupStep:
    missing: str
    commands: tuple[str, ...]  # the next command, then those that follow it

    def __str__(self) -> str:
        return f"{self.missing} Run {', then '.join(f'`{command}`' for command in self.commands)}."


def find_setup_step(connection: Connection, cubes: CubeStore, machines: Sequence[Equipment]) -> SetupStep:
    """Return the first step not yet taken for `machines`, none of which has been analysed."""
    commands = ("portfolio init FILE…", "portfolio ingest FILE…", "portfolio train", "portfolio backfill")
    if not machines:
        return SetupStep("No equipment is configured in portfolio.toml.", commands)
    if not any(map(cubes.open, machines)):
        return SetupStep("No data has been ingested.", commands[1:])
    if not has_training_attempt(connection, [machine.id for machine in machines]):
        return SetupStep("Data has been ingested, but no model has been trained.", commands[2:])
    return SetupStep("Training has run, but no day has been analysed.", commands[3:])
