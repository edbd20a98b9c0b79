"""A model's file, as it was when the model was loaded."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from . import _native
from ._errors import ModelError

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class ModelFile:
    """A file that must be read again later, and must then still be the same."""

    path: str
    size: int
    modified_ns: int

    @classmethod
    def at(cls, path: PathLike) -> Self:
        status = os.stat(path)
        # Links stay as they are, since external data is looked for beside the link.
        return cls(str(Path(path).absolute()), status.st_size, status.st_mtime_ns)

    def unchanged_path(self) -> str:
        if self.at(self.path) != self:
            raise ModelError(f"{self.path}: the file has changed since the model was loaded")
        return self.path

    def portable(self) -> bytes | Self:
        """Gives the file's bytes, unless the model has tensors in other files."""
        path = self.unchanged_path()
        return self if _native.has_external_data(path) else Path(path).read_bytes()
