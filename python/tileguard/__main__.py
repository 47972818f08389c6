"""Runs a Python script, and judges every launch of a Triton kernel in it.

Exits with the script's own code if that is not 0, and else with 1 if a finding fails.
"""

import argparse
import runpy
import sys
from pathlib import Path

from . import _switch_options
from .errors import Error


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tileguard", description=__doc__, allow_abbrev=False)
    _switch_options.declare(parser.add_argument, "")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is the name of a module")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the script")
    options = parser.parse_args()
    if not options.is_module and not Path(options.script).exists():
        parser.error(f"there is no script {options.script}")
    try:
        findings = _switch_options.start(options)
    except (Error, ImportError, OSError) as error:
        parser.error(str(error))
    sys.argv = [options.script, *options.arguments]
    try:
        if options.is_module:
            runpy.run_module(options.script, run_name="__main__", alter_sys=True)
        else:
            sys.path[0] = str(Path(options.script).resolve().parent)
            runpy.run_path(options.script, run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise
    finally:
        _switch_options.stop()
        print(findings, file=sys.stderr)
        _switch_options.write(options, findings)
    return findings.exit_code


if __name__ == "__main__":
    sys.exit(main())
