"""The benchmark models' names, and the options that choose among them."""

import argparse
import re
import sys
from pathlib import Path

TRANSFORMERS = ("vit_b16", "minilm")
NAMES = ("yolov5n", "resnet18", "resnet50", "mobilenet_v2", "unet", "espcn", *TRANSFORMERS)


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("--models", type=Path, required=True, help="the folder with a folder for each model")
    options.add_argument("--filter", default="", help="a regular expression that a model's name must match")
    return options


def timing_parser(description: str | None) -> argparse.ArgumentParser:
    options = parser(description)
    options.add_argument("--bandwise", type=Path, required=True, help="the bandwise command")
    options.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options.add_argument("--rounds", type=int, default=3)
    return options


def folders(arguments: argparse.Namespace) -> list[Path]:
    try:
        chosen = [arguments.models / name for name in NAMES if re.search(arguments.filter, name)]
    except re.error as cause:
        sys.exit(f"the filter {arguments.filter!r} is not a regular expression: {cause}")
    if not chosen:
        sys.exit(f"no model matches {arguments.filter!r}; the models are {', '.join(NAMES)}")
    return chosen


if __name__ == "__main__":
    print(*folders(parser("Lists the folders of the chosen models.").parse_args()), sep="\n")
