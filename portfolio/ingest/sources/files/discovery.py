"""Expands paths, directories, globs and zips into files that can be opened."""

import glob
import gzip
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from portfolio.core.errors import InputError

MAX_BYTES = 4 * 2**30  # of a file, or of all the members of a zip
MAX_FILES_IN_ZIP = 100_000
# Trend data compresses about tenfold, so a large file with a far higher ratio is not trend data.
MAX_COMPRESSION_RATIO, RATIO_CHECK_MIN_BYTES = 200, 32 * 2**20
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".tab", ".gz")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = TEXT_SUFFIXES + WORKBOOK_SUFFIXES + PARQUET_SUFFIXES
ZIP_ENCRYPTED_FLAG = 1


@dataclass(frozen=True)
class InputFile:
    path: Path
    member: str | None = None  # the name inside the zip at `path`

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def parts(self) -> tuple[str, ...]:
        return self.path.absolute().parts + PurePosixPath((self.member or "").replace("\\", "/")).parts

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def stem(self) -> str:
        return Path(self.name.removesuffix(".gz")).stem

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix.lower()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file's decompressed bytes. Read errors are raised as InputError."""
        with _translate_read_errors(), self._open_raw() as raw:
            stream: Any = gzip.GzipFile(fileobj=raw) if self.suffix == ".gz" else raw
            yield stream

    @contextmanager
    def _open_raw(self) -> Iterator[IO[bytes]]:
        if self.member is None:
            check_size(self.path.stat().st_size)
            with self.path.open("rb") as stream:
                yield stream
            return
        with zipfile.ZipFile(self.path) as archive:
            if archive.getinfo(self.member).flag_bits & ZIP_ENCRYPTED_FLAG:
                raise InputError("the zip is protected by a password; unzip it first")
            with archive.open(self.member) as stream:
                yield stream


@contextmanager
def prefix_errors(prefix: object) -> Iterator[None]:
    """Put `prefix`, usually a file's name, before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from None


@contextmanager
def _translate_read_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, UnicodeError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"the file cannot be read: {getattr(error, 'strerror', None) or error}") from None


def check_size(size: int, limit: int = MAX_BYTES, compressed_size: int | None = None) -> None:
    """Raise InputError if `size` bytes exceed `limit`, or are implausibly many for `compressed_size`."""
    subject = f"the file {'holds' if compressed_size is None else 'unzips to'} {size >> 20:,} MB"
    if size > limit:
        raise InputError(f"{subject}, over the limit of {limit >> 20:,} MB; export a shorter period")
    if compressed_size is not None and size > max(
        RATIO_CHECK_MIN_BYTES, MAX_COMPRESSION_RATIO * compressed_size
    ):
        raise InputError(f"{subject}, over the limit of {MAX_COMPRESSION_RATIO} times its zipped size")


def list_zip_members(archive: zipfile.ZipFile, limit: int = MAX_BYTES) -> list[zipfile.ZipInfo]:
    """List the files in `archive`, checking their sizes. `zipfile` never reads past a stated size."""
    members = [member for member in archive.infolist() if not member.is_dir()]
    if len(members) > MAX_FILES_IN_ZIP:
        raise InputError(f"the zip holds {len(members):,} files, over the limit of {MAX_FILES_IN_ZIP:,}")
    compressed_size = sum(member.compress_size for member in members)
    check_size(sum(member.file_size for member in members), limit, compressed_size)
    return members


def find_paths(paths: Iterable[str | Path], suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> list[Path]:
    """List each file on disk once, in the order of `paths`. Directories give only `suffixes` and zips."""
    found: list[Path] = []
    for path in map(Path, paths):
        with prefix_errors(path), _translate_read_errors():
            matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
            if not matches:
                raise InputError("no such file or directory")
            files = [file for match in matches for file in _list_directory(match, (*suffixes, ".zip"))]
            if not files:
                raise InputError(f"the directory has no file that ends in {', '.join(suffixes)}")
        found += files
    return list(dict.fromkeys(found))


def expand_zip(path: Path) -> list[InputFile]:
    """List the members of the zip at `path`, except hidden ones. Any other file is listed as itself."""
    if path.suffix.lower() != ".zip":
        return [InputFile(path)]
    with prefix_errors(path), _translate_read_errors(), zipfile.ZipFile(path) as archive:
        names = sorted({member.filename for member in list_zip_members(archive)})
        if not (files := [InputFile(path, name) for name in names if not _is_hidden(name)]):
            raise InputError("the zip is empty")
    return files


def find_files(paths: Iterable[str | Path], suffixes: tuple[str, ...] = TABLE_SUFFIXES) -> list[InputFile]:
    """List the files that `paths` name. Directories and zips give only those with one of `suffixes`."""
    files = [file for path in find_paths(paths, suffixes) for file in expand_zip(path)]
    return [file for file in files if file.member is None or file.suffix in suffixes]


def _list_directory(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    if not path.is_dir():
        return [path]
    children = (child for child in path.rglob("*") if child.suffix.lower() in suffixes and child.is_file())
    return sorted(child for child in children if not _is_hidden(child.relative_to(path).as_posix()))


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "~$", "__MACOSX")) for part in PurePosixPath(name).parts)
