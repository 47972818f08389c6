"""The options that `python -m tileguard` and `pytest --tileguard` share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from .findings import Findings, Mode

_OPTIONS: dict[str, dict[str, Any]] = {
    "mode": {"choices": get_args(Mode), "default": "report", "help": "what to do with a launch that is not proved"},
    "bounds": {"choices": ("tensor", "storage"), "help": "what an access through a view has to stay in"},
    "settle": {"action": "store_true", "help": "read the tensors of indices that an access depends on"},
    "strict": {"action": "store_true", "help": "fail on all that is not proved, and not only on what is unsafe"},
    "baseline": {"type": Path, "metavar": "FILE", "help": "the JSON of an earlier run, whose findings do not fail"},
    "json": {"type": Path, "metavar": "FILE", "help": "write the findings as JSON"},
    "sarif": {"type": Path, "metavar": "FILE", "help": "write the findings as SARIF"},
}


def declare(add_option: Callable[..., object], prefix: str) -> None:
    for name, settings in _OPTIONS.items():
        add_option(f"--{prefix}{name}", dest=f"tileguard_{name}", **settings)


def start(options: Any) -> Findings:
    from .triton import install

    # A script may change the working folder.
    for name in ("tileguard_json", "tileguard_sarif"):
        if path := getattr(options, name):
            path.parent.mkdir(parents=True, exist_ok=True)
            setattr(options, name, path.absolute())
    given = {name: getattr(options, f"tileguard_{name}") for name in ("mode", "bounds", "settle", "strict", "baseline")}
    return install(**given)


def stop() -> None:
    from .triton import uninstall

    uninstall()


def write(options: Any, findings: Findings) -> None:
    for path, text in [(options.tileguard_json, findings.json), (options.tileguard_sarif, findings.sarif)]:
        if path:
            path.write_text(text() + "\n", "utf-8")
