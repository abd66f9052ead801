"""The files of a skill that came as a folder, and the archive that a ledger keeps them in."""

import io
import json
import stat
import tarfile
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import PurePosixPath, PureWindowsPath

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

MAIN_FILE = "SKILL.md"
MAX_FILES, MAX_BYTES = 2_000, 20_000_000
"""These limits are for one skill."""


def is_inside(path: str) -> bool:
    """On any system. A ledger may be a stranger's, and an export writes these paths."""
    parts = path.replace("\\", "/").casefold().split("/")
    return not ("\0" in path or PureWindowsPath(path).drive or {"", ".", "..", ".git"}.intersection(parts))


class SkillFile(BaseModel):
    """`path` is relative to the skill's folder. `mode` has the permission bits and no others."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64")

    path: str = Field(min_length=1, max_length=1_000)
    content: bytes = Field(repr=False)
    mode: int = Field(default=0o644, ge=0, le=0o777)

    @field_validator("path")
    @classmethod
    def _stays_inside(cls, path: str) -> str:
        if not is_inside(path):
            raise ValueError("must be a path inside the skill's folder")
        return path

    @property
    def text(self) -> str:
        """What can be read of it, for a search."""
        return self.content.decode(json.detect_encoding(self.content), errors="replace")


class Folder(BaseModel):
    """`files` include the SKILL.md. `settings` are the keys of its front matter that are not in its text."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    files: tuple[SkillFile, ...]
    settings: dict[str, JsonValue] = {}

    @field_validator("files")
    @classmethod
    def _can_be_written(cls, files: tuple[SkillFile, ...]) -> tuple[SkillFile, ...]:
        paths = {PurePosixPath(each.path) for each in files}
        if len(paths) < len(files) or any(not paths.isdisjoint(path.parents) for path in paths):
            raise ValueError("two of them have the same path")
        return tuple(sorted(files, key=lambda each: each.path))

    @property
    def fingerprint(self) -> str | None:
        """A hash of all that an agent would act on beyond the skill's text. None if there is nothing."""
        main = next((each for each in self.files if each.path.lower() == MAIN_FILE.lower()), None)
        beside = [
            (each.path, bool(each.mode & stat.S_IXUSR), sha256(each.content).hexdigest())
            for each in self.files
            if each is not main
        ]
        if not (beside or self.settings):
            return None
        return sha256(json.dumps([beside, self.settings], sort_keys=True).encode()).hexdigest()


def packed(files: Iterable[SkillFile]) -> bytes:
    """A tar archive with no times or owners. It is not compressed, so a redaction can search it."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive:
        for each in files:
            header = tarfile.TarInfo(each.path)
            header.size, header.mode = len(each.content), each.mode
            archive.addfile(header, io.BytesIO(each.content))
        end = buffer.tell() + 2 * tarfile.BLOCKSIZE  # the rest is padding for tapes
    return buffer.getvalue()[:end]


def unpacked(raw: bytes) -> Iterator[SkillFile]:
    """Raises ValueError for an archive that `packed` would not have made."""
    try:
        with tarfile.open(fileobj=io.BytesIO(raw), mode="r:", encoding="utf-8") as archive:
            for header in archive:
                if header.type != tarfile.REGTYPE or header.issparse():
                    raise ValueError("it holds something other than a file")
                content = raw[header.offset_data : header.offset_data + header.size]
                yield SkillFile(path=header.name, content=content, mode=header.mode)
    except tarfile.TarError as error:
        raise ValueError(str(error)) from None
