"""A building's equipment as a tree, in which each machine is a child of the one that feeds it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from portfolio.core.equipment import Equipment


@dataclass(frozen=True)
class TreeNode:
    machine: Equipment
    depth: int
    child_count: int


def flatten_equipment_tree(machines: Sequence[Equipment]) -> list[TreeNode]:
    """Return the `machines` of one building in depth-first order. The configuration rejects cycles."""
    children: dict[str | None, list[Equipment]] = defaultdict(list)
    for machine in machines:
        children[machine.fed_by].append(machine)

    def iterate_nodes(parent_name: str | None, depth: int) -> Iterator[TreeNode]:
        for machine in children[parent_name]:
            yield TreeNode(machine, depth, len(children[machine.name]))
            yield from iterate_nodes(machine.name, depth + 1)

    return list(iterate_nodes(None, 0))
