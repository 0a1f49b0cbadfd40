"""Registers Rainbow with the RL Zoo and its Hub client, which have no plugin system, as soon as they are imported.

Every Python start runs this file, so its top level imports nothing but ``sys``.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

PLUGINS = {"rl_zoo3": "sb3_rainbow.zoo", "huggingface_sb3": "sb3_rainbow.hub"}


class Finder:
    """Lets the other finders locate one of `PLUGINS`' packages, and calls our ``register`` once it has loaded."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in PLUGINS:
            return None
        # Those before us were asked already, or are the ones asking.
        later = (finder for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, None) for finder in later)), None)
        if spec is None or spec.loader is None:
            return spec
        load = spec.loader.exec_module

        def load_and_register(module: ModuleType) -> None:
            load(module)
            if module.__name__ == name:  # a loader may serve several modules
                _register(name)

        spec.loader.exec_module = load_and_register  # type: ignore[method-assign]
        return spec


def _register(name: str) -> None:
    import importlib
    import warnings

    try:
        importlib.import_module(PLUGINS[name]).register()
    except Exception as error:  # other algorithms must outlive a fault of ours
        warnings.warn(f"sb3_rainbow could not register with {name}: {error!r}", stacklevel=2)


def install() -> None:
    if Finder not in sys.meta_path:
        sys.meta_path.insert(0, Finder)
