"""Makes `import onnxruntime` give this package."""

import importlib.machinery
import importlib.metadata
import os
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from ._environment import API_VERSION

NAME = "onnxruntime"
REDIRECT_FOLDER = str(Path(__file__).parent / "_redirect")


def install() -> None:
    """Makes `import onnxruntime` give `bandwise.onnxruntime`, whether or not ONNX Runtime is installed.

    Call it before importing the packages that are to use it. It also holds in the processes that
    `multiprocessing` starts afterwards.
    """
    package_name = __name__.rpartition(".")[0]
    package = sys.modules[package_name]
    if sys.modules.get(NAME) is package:
        return

    if f"{NAME}.capi" in sys.modules:
        message = "onnxruntime was imported before install(); the modules that imported it go on using it"
        warnings.warn(message, stacklevel=2)
    for name in _modules_under(NAME):
        del sys.modules[name]
    for name in _modules_under(package_name):
        sys.modules[NAME + name.removeprefix(package_name)] = sys.modules[name]

    # ONNX Runtime's tools, such as `onnxruntime.quantization`, are plain Python. If it is installed
    # they are still found, and run on this package.
    package.__path__.extend(_folders_of_real_package())
    vars(package)["__getattr__"] = _import_tool
    sys.meta_path.append(_DistributionFinder())
    # `multiprocessing` hands `sys.path` to the interpreters that it spawns. The first entry stays, as
    # scripts take it for their own folder.
    if REDIRECT_FOLDER not in sys.path:
        sys.path.insert(1, REDIRECT_FOLDER)


def _import_tool(name: str) -> ModuleType:
    """Serves `from onnxruntime import quantization`.

    Python would import the tool as `bandwise.onnxruntime.quantization`. The tool imports its own parts
    under `onnxruntime`, and would then have two copies of each class.
    """
    if name.startswith("_") or not any(Path(folder, name).is_dir() for folder in sys.modules[NAME].__path__):
        raise AttributeError(f"Bandwise's module {NAME!r} has no attribute {name!r}")
    return importlib.import_module(f"{NAME}.{name}")


def _modules_under(package: str) -> list[str]:
    return [name for name in list(sys.modules) if name == package or name.startswith(package + ".")]


def _folders_of_real_package() -> list[str]:
    path = [folder for folder in sys.path if folder != REDIRECT_FOLDER]
    spec = importlib.machinery.PathFinder.find_spec(NAME, path)
    return list(spec.submodule_search_locations or []) if spec else []


class _Distribution(importlib.metadata.Distribution):
    """The answer for packages that ask which version of ONNX Runtime is installed, if none is."""

    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        return f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {API_VERSION}\n"

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(REDIRECT_FOLDER, path)


class _DistributionFinder(importlib.metadata.DistributionFinder):
    def find_spec(self, *_: object, **__: object) -> None:
        """Finds no modules."""

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> Iterable[importlib.metadata.Distribution]:
        return [_Distribution()] if context is not None and context.name == NAME else []
