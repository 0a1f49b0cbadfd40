"""Packs the installed package into a wheel, so that a published agent comes with the code that saved it."""

from importlib.metadata import distribution
from pathlib import Path

from wheel.wheelfile import WheelFile

from sb3_rainbow.recipes import PACKAGE, RECIPES

START_UP_FILES = ("_sb3_rainbow_hook.py", "sb3_rainbow_hook.pth", "sb3_rainbow_hook.start")
# Not the installer's own records: they name paths and addresses of this machine.
METADATA_FILES = ("METADATA", "WHEEL", "licenses/LICENSE")


def pack_wheel(folder: Path) -> Path:
    installed = distribution("sb3-rainbow")
    stem = f"sb3_rainbow-{installed.version}"
    sources = [path for pattern in ("*.py", "*.csv", "*.html", "py.typed") for path in PACKAGE.rglob(pattern)]
    files = {path.relative_to(PACKAGE.parent).as_posix(): path for path in sources}
    files |= {f"sb3_rainbow/hyperparams/{path.name}": path for path in RECIPES.glob("*.yml")}
    for name in (*START_UP_FILES, *(f"{stem}.dist-info/{name}" for name in METADATA_FILES)):
        files[name] = Path(str(installed.locate_file(name)))
    path = folder / f"{stem}-py3-none-any.whl"
    with WheelFile(path, "w") as wheel:
        for name, source in sorted(files.items()):
            wheel.write(str(source), name)
    return path
