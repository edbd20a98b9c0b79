"""The benchmark models' names, and the options that choose among them.

Run as a script, it lists the folders of the chosen models.
"""

import argparse
import re
import sys
from pathlib import Path

# Each model's name, and its title in the README.
TITLES = {
    "yolov5n": "YOLOv5n",
    "resnet18": "ResNet-18",
    "resnet50": "ResNet-50",
    "mobilenet_v2": "MobileNetV2",
    "unet": "U-Net, 1024²",
    "espcn": "ESPCN, 1080p",
    "vit_b16": "ViT-B/16",
    "minilm": "MiniLM",
}
TRANSFORMERS = ("vit_b16", "minilm")
MODEL_FILES = ("model.onnx", "inputs.npz", "expected.npz")


def parser(description: str | None) -> argparse.ArgumentParser:
    """Makes a parser with the options that choose models."""
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--models", type=Path, required=True, help="the folder with a folder for each model")
    options.add_argument("--filter", default="", help="a regular expression that a model's name must match")
    options.add_argument("--no-export", action="store_true", help="take the models that are there, whatever they are")
    return options


def timing_parser(description: str | None) -> argparse.ArgumentParser:
    """Makes a parser with the options that choose models, and those that say how to time them."""
    options = parser(description)
    options.add_argument("--bandwise", type=Path, required=True, help="the bandwise command")
    options.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="the thread counts to measure")
    options.add_argument("--rounds", type=int, default=3, help="how many times the contestants take turns")
    return options


def is_exported(folder: Path) -> bool:
    return all((folder / file).is_file() for file in MODEL_FILES)


def exported_names(models: Path) -> list[str]:
    """Lists the models in a folder: first the zoo's own, in their usual order, and then any others."""
    found = {folder.name for folder in models.glob("*") if is_exported(folder)}
    if not found:
        sys.exit(f"no folder in {models} has all of {', '.join(MODEL_FILES)}")
    return [name for name in TITLES if name in found] + sorted(found.difference(TITLES))


def matching(names: list[str], pattern: str) -> list[str]:
    """Picks the names that match a regular expression, and exits if there are none."""
    try:
        chosen = [name for name in names if re.search(pattern, name)]
    except re.error as cause:
        sys.exit(f"the filter {pattern!r} is not a regular expression: {cause}")
    if not chosen:
        sys.exit(f"no model matches {pattern!r}; the models are {', '.join(names)}")
    return chosen


def folders(arguments: argparse.Namespace) -> list[Path]:
    """Lists the folders of the models that the options choose."""
    names = exported_names(arguments.models) if arguments.no_export else list(TITLES)
    return [arguments.models / name for name in matching(names, arguments.filter)]


if __name__ == "__main__":
    for chosen_folder in folders(parser(__doc__).parse_args()):
        print(chosen_folder)
