"""The state of each point that one ingest stores in the cube's manifest for the next."""

from pydantic import BaseModel

Span = tuple[int, int]  # start and exclusive end, in epoch seconds
MAX_EDGE_SAMPLES = 60


class PointState(BaseModel):
    """The field names are stored in cubes."""

    mapping: str = ""  # the fingerprint of the point's configuration
    quantity: str | None = None  # of the stored values, if only the files give units
    extent: Span | None = None
    outdated: list[Span] = []  # stored under an earlier mapping, and erased when read again
    # By time, the samples of the time steps in which a file started or ended. The next file may add to them.
    edges: dict[int, float] = {}
    is_on_change_sensor: bool = False

    def set_mapping(self, mapping: str) -> None:
        if mapping != self.mapping:
            self.mapping, self.quantity, self.edges, self.is_on_change_sensor = mapping, None, {}, False
            self.outdated = [self.extent] if self.extent else []

    def list_outdated(self, span: Span) -> list[Span]:
        """List the outdated parts of `span`."""
        return _drop_empty_spans([(max(start, span[0]), min(end, span[1])) for start, end in self.outdated])

    def mark_current(self, span: Span) -> None:
        """Record that `span` has been read under the current mapping."""
        first, last = span
        start, end = self.extent or span
        self.extent = min(start, first), max(end, last)
        pairs = [((start, min(end, first)), (max(start, last), end)) for start, end in self.outdated]
        self.outdated = _drop_empty_spans([part for pair in pairs for part in pair])

    def add_edge_samples(self, samples: dict[int, float], step: int) -> None:
        """Add the `samples` of one time step, and evict the oldest steps beyond `MAX_EDGE_SAMPLES`."""
        self.edges |= samples
        evicted = {time // step for time in list(self.edges)[:-MAX_EDGE_SAMPLES]}
        evicted -= {time // step for time in samples}
        self.edges = {time: value for time, value in self.edges.items() if time // step not in evicted}


def _drop_empty_spans(spans: list[Span]) -> list[Span]:
    return [(start, end) for start, end in spans if start < end]
