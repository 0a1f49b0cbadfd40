"""Registers Rainbow with the RL Zoo, which has no plugin system, as soon as ``rl_zoo3`` is imported.

Every Python start runs this file, so its top level imports nothing but ``sys``.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class ZooFinder:
    """Lets the other finders locate ``rl_zoo3``, and registers Rainbow once it has loaded."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "rl_zoo3":
            return None
        others = (finder for finder in sys.meta_path if finder is not cls and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        load_zoo = spec.loader.exec_module

        def load_and_register(module: "ModuleType") -> None:
            load_zoo(module)
            if module.__name__ == name:  # a loader may serve several modules
                _register()

        spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec


def _register() -> None:
    try:
        from sb3_rainbow.zoo import register

        register()
    except Exception as error:  # the zoo's own algorithms must outlive a fault of ours
        import warnings

        warnings.warn(f"sb3_rainbow could not register with rl_zoo3: {error!r}", stacklevel=2)


def install() -> None:
    if ZooFinder not in sys.meta_path:
        sys.meta_path.insert(0, ZooFinder)
