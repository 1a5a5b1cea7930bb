"""Page numbers in queries, and one page of a list."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel, Field

PAGE_SIZE = 25


class PageQuery(BaseModel):
    page: int = Field(1, ge=1, le=100_000)

    @property
    def offset(self) -> int:
        return (self.page - 1) * PAGE_SIZE

    @property
    def limit(self) -> int:
        """One row more than a page holds, which shows whether another page follows."""
        return PAGE_SIZE + 1

    @property
    def row_slice(self) -> slice:
        return slice(self.offset, self.offset + self.limit)


@dataclass(frozen=True)
class Page[Item]:
    number: int
    fetched_rows: Sequence[Item]  # up to `PageQuery.limit`

    @property
    def rows(self) -> Sequence[Item]:
        return self.fetched_rows[:PAGE_SIZE]

    @property
    def has_next(self) -> bool:
        return len(self.fetched_rows) > PAGE_SIZE
