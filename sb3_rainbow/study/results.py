"""Finished runs on disk: one zoo log folder a job, which appears whole or not at all."""

import io
import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from sb3_rainbow.storage import require_format
from sb3_rainbow.study.plan import Job

RESULT_FILE = "result.json"
RESULT_FORMAT = 1


def read_result(folder: Path) -> dict[str, Any] | None:
    """A run's result, which has an ``error`` if it failed; None if it has not run."""
    if not (folder / RESULT_FILE).is_file():
        return None
    result = json.loads((folder / RESULT_FILE).read_bytes())
    require_format(result["format_version"], RESULT_FORMAT, "study result")
    return result


def failure(error: str) -> str:
    return json.dumps({"format_version": RESULT_FORMAT, "error": error})


def folder_of(job: Job, out: Path) -> Path:
    return out / "runs" / job.folder_name


def is_finished(job: Job, out: Path) -> bool:
    result = read_result(folder_of(job, out))
    return result is not None and "error" not in result


def store(job: Job, out: Path, outcome: bytes | BaseException) -> None:
    """Unpack a run's archive, or record why there is none, in place of an earlier failure."""
    folder = folder_of(job, out)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
        (staged := Path(scratch, "run")).mkdir()
        if isinstance(outcome, bytes):
            zipfile.ZipFile(io.BytesIO(outcome)).extractall(staged)
        else:
            (staged / RESULT_FILE).write_text(failure(f"{type(outcome).__name__}: {outcome}"))
        if not is_finished(job, out):
            shutil.rmtree(folder, ignore_errors=True)
            staged.rename(folder)
