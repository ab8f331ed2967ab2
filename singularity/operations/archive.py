"""The backup file: a zip of plain files, and a manifest with each one's size and SHA-256.

An archive is not trusted. Only what its manifest lists is read, only as plain files, and only into the
folders of a home.
"""

import hashlib
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Annotated

import msgspec

from singularity.system.errors import UserError
from singularity.system.text import one_line

FORMAT = 1
MANIFEST = "manifest.json"
DATABASE = ".singularity/singularity.db"
SETTINGS = "etc/singularity.toml"
FOLDERS = (".singularity", ".data/wiki", ".data/runway", "heartbeat.d", "etc")

_NEEDED = (DATABASE, "etc/supervisord.conf")
_MAX_MANIFEST_BYTES = 64 * 2**20
_CHUNK_BYTES = 2**20
# All that `zipfile` raises for bytes that make no sense. RuntimeError is for a flag such as "encrypted".
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError, OSError)


class Member(msgspec.Struct, frozen=True):
    size_bytes: Annotated[int, msgspec.Meta(ge=0)]
    sha256: str
    executable: bool


class Manifest(msgspec.Struct, kw_only=True):
    format: int
    taken_at: Annotated[float, msgspec.Meta(ge=0, le=10**11)]
    npub: str
    has_wallet: bool
    variables: list[str]  # the settings that came from the environment, by name: they are not in here
    files: dict[str, Member] = {}


def write_archive(path: Path, manifest: Manifest, sources: Mapping[str, Path]) -> None:
    path.touch(0o600, exist_ok=False)
    with path.open("wb") as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, source in sources.items():
                try:
                    reader = source.open("rb")
                except FileNotFoundError:
                    if name.startswith(".data/"):
                        continue  # the living being has just moved this page
                    raise
                with reader, archive.open(name, "w", force_zip64=True) as writer:
                    executable = bool(os.fstat(reader.fileno()).st_mode & 0o100)
                    manifest.files[name] = Member(*_copy(reader, writer), executable)
            archive.writestr(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
        file.flush()
        os.fsync(file.fileno())


class Archive:
    def __init__(self, path: Path, members: zipfile.ZipFile) -> None:
        self._path, self._members = path, members
        with _refusing_damage(path), self._open(MANIFEST) as reader:
            self.manifest = msgspec.json.decode(reader.read(_MAX_MANIFEST_BYTES), type=Manifest)
        if self.manifest.format != FORMAT:
            raise UserError(f"{path} was written by a newer singularity: install that version to restore it")

    @property
    def size_bytes(self) -> int:
        return sum(member.size_bytes for member in self.manifest.files.values())

    def verify(self) -> None:
        """Read it all, and write nothing."""
        files = self.manifest.files
        with _refusing_damage(self._path):
            if sorted(self._members.namelist()) != sorted([MANIFEST, *files]) or not files.keys() >= {
                *_NEEDED
            }:
                raise ValueError("files are missing or added")
            for name, member in files.items():
                if not has_place(name) or any(str(folder) in files for folder in Path(name).parents):
                    raise ValueError(f"{name} has no place in a home")
                if self._members.getinfo(name).file_size != member.size_bytes:
                    raise ValueError(f"{name} has the wrong size")
                with self._open(name) as reader:
                    if _copy(reader) != (member.size_bytes, member.sha256):
                        raise ValueError(f"{name} does not match its checksum")

    def unpack(self, folder: Path) -> None:
        for name, member in self.manifest.files.items():
            path = folder / name
            for parent in reversed(Path(name).parents):
                (folder / parent).mkdir(mode=0o700, exist_ok=True)
            path.touch(0o700 if member.executable else 0o600, exist_ok=False)
            with self._open(name) as reader, path.open("wb") as writer:
                _copy(reader, writer)
        os.sync()

    def _open(self, name: str) -> IO[bytes]:
        # Other methods cannot be read in bounded pieces.
        if self._members.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is packed in an unknown way")
        return self._members.open(name)


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    with file:
        with _refusing_damage(path):
            members = zipfile.ZipFile(file)
        yield Archive(path, members)


def has_place(name: str) -> bool:
    plain = "\0" not in name and not {"", ".", ".."} & set(name.split("/"))
    ours = name.startswith((".singularity/run/", f"{DATABASE}-"))  # a log beside it would change the database
    return plain and not ours and name.startswith(tuple(f"{folder}/" for folder in FOLDERS))


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise UserError(
            f"{path} is damaged, or not a backup of a being ({one_line(str(error), 120)}): use another copy"
        ) from None


def _copy(reader: IO[bytes], writer: IO[bytes] | None = None) -> tuple[int, str]:
    size_bytes, digest = 0, hashlib.sha256()
    while chunk := reader.read(_CHUNK_BYTES):
        size_bytes += len(chunk)
        digest.update(chunk)
        if writer:
            writer.write(chunk)
    return size_bytes, digest.hexdigest()
