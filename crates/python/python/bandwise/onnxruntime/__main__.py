"""Runs a Python program in which `import onnxruntime` gives Bandwise."""

import os
import runpy
import sys

from ._install import REDIRECT_FOLDER, install

USAGE = """\
usage: python -m bandwise.onnxruntime SCRIPT [ARGUMENT ...]
       python -m bandwise.onnxruntime -m MODULE [ARGUMENT ...]"""


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(f"{USAGE}\n\n{__doc__}")
        return
    is_module = arguments[:1] == ["-m"]
    command = arguments[1:] if is_module else arguments
    if not command or command[0].startswith("-"):
        sys.exit(USAGE)
    program = command[0]
    if not is_module and not os.path.exists(program):
        sys.exit(f"error: there is no file {program!r}")

    if not is_module and not sys.flags.safe_path:
        # A script imports from its own folder, where `-m` has put the current one.
        sys.path[0] = os.path.dirname(os.path.realpath(program))
    install()
    # The interpreters that the program starts make the same switch.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [REDIRECT_FOLDER, os.environ.get("PYTHONPATH")]))

    sys.argv = command
    if is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(program), run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
