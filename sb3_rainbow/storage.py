"""Stored files: format versions, and writes that leave the earlier file whole."""

import base64
import io
import json
import os
import shutil
import sys
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import open_path

MODEL_FORMAT = 1
BUFFER_BYTES = 1 << 16

type PathOrFile = str | Path | io.BufferedIOBase


@contextmanager
def replacing(path: PathOrFile, suffix: str = "") -> Iterator[Any]:
    """A binary file that takes ``path``'s place once it is complete. As in SB3, a bare name gets ``suffix``."""
    if not isinstance(path, str | os.PathLike):
        yield path
        return
    final = os.path.realpath(path if Path(path).suffix else f"{Path(path)}{suffix}")
    folder = os.path.dirname(final)
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb", BUFFER_BYTES) as file:
            with suppress(FileNotFoundError):
                shutil.copymode(final, partial)
            yield file
        os.replace(partial, final)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


@contextmanager
def reading(path: PathOrFile, suffix: str) -> Iterator[Any]:
    """Open a file as SB3 does, and close it unless it is the caller's."""
    file = open_path(path, "r", suffix=suffix)
    try:
        yield file
    finally:
        if file is not path:
            file.close()


def require_format(found: int, supported: int, what: str) -> None:
    if found > supported:
        raise ValueError(
            f"This {what} has format version {found}, and this sb3_rainbow reads up to version {supported}: "
            "upgrade sb3_rainbow"
        )


class SavedModel:
    """What a model's file says of itself, read and checked before anything is unpickled."""

    def __init__(self, path: PathOrFile) -> None:
        with reading(path, "zip") as file:
            start = file.tell()
            try:
                with zipfile.ZipFile(file) as archive:
                    self.data = json.loads(archive.read("data"))
                    self.is_ours = "format_version" in self.data
                    self.system = archive.read("system_info.txt").decode() if self.is_ours else ""
            except (zipfile.BadZipFile, KeyError) as error:
                raise ValueError(f"{path} is not a saved model, or is damaged: {error}") from error
            file.seek(start)
        if self.is_ours:
            require_format(self.data["format_version"], MODEL_FORMAT, "model")

    def foreign_code(self) -> list[str]:
        """The attributes that hold another Python version's bytecode, which crashes the interpreter when it runs."""
        if "- Python: {}.{}.".format(*sys.version_info) in self.system:
            return []
        pickles = {name: item.get(":serialized:", "") for name, item in self.data.items() if isinstance(item, dict)}
        # Cloudpickle stores a lambda, or a script's function or class, as a call to `_make_function`.
        return [name for name, text in pickles.items() if b"_make_function" in base64.b64decode(text)]
