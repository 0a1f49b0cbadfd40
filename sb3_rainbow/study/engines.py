"""Running jobs in parallel. A thread pool and a Ray cluster both hand back futures of the same function."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from sb3_rainbow.study import results
from sb3_rainbow.study.plan import Job

type Submit = Callable[[Job], Future[bytes]]
ERROR_LINES = 25
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def execute(job: Job) -> bytes:
    """Run a job in a new process, and return its folder as a zip archive: workers share no disk with the study."""
    # Modules in the current folder stay importable, as they are for the zoo's own command.
    paths = [str(Path(path).absolute()) for path in (".", *os.environ.get("PYTHONPATH", "").split(os.pathsep)) if path]
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "run")).mkdir()
        (folder / "job.json").write_text(json.dumps(asdict(job), indent=1))
        command, log_path = [sys.executable, "-m", "sb3_rainbow.study.run"], folder / "output.txt"
        with (
            log_path.open("wb") as log,
            subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log
            ) as run,
        ):
            status = run.wait()
        if status:
            last_lines = log_path.read_text(errors="replace").splitlines()[-ERROR_LINES:]
            (folder / results.RESULT_FILE).write_text(
                results.failure("\n".join([f"Exit status {status}", *last_lines]))
            )
        return Path(shutil.make_archive(str(folder), "zip", folder)).read_bytes()


@contextmanager
def local_engine(n_workers: int) -> Iterator[Submit]:
    pool = ThreadPoolExecutor(n_workers)
    try:
        yield lambda job: pool.submit(execute, job)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def ray_engine(address: str, gpus_per_run: float | None) -> Iterator[Submit]:
    try:
        import ray
    except ModuleNotFoundError as error:
        raise ValueError("--ray-address needs sb3-rainbow's `ray` extra") from error
    ray.init(address=address, log_to_driver=False)
    try:
        if gpus_per_run is None:
            # As many runs on each GPU as its node has cores for; Ray packs fractions of a GPU.
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
            gpus_per_run = min((1 / max(node.get("CPU", 1) // node["GPU"], 1) for node in nodes), default=0)
        # Ray runs a task again elsewhere when its node is lost.
        task = ray.remote(num_cpus=1, num_gpus=gpus_per_run)(execute)
        yield lambda job: task.remote(job).future()
    finally:
        ray.shutdown()


def run_jobs(jobs: list[Job], out: Path, engine: AbstractContextManager[Submit]) -> None:
    """Run those of the jobs that ``out`` holds no finished run for."""
    distinct = {job.folder_name: job for job in jobs}.values()
    due = [job for job in distinct if not results.is_finished(job, out)]
    if not due:
        return
    with engine as submit:
        futures = {submit(job): job for job in due}
        for future in tqdm(as_completed(futures), total=len(distinct), initial=len(distinct) - len(due), unit="run"):
            results.store(futures.pop(future), out, future.exception() or future.result())
