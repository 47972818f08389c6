"""What the user has chosen for a kernel.

`safe` writes that into the kernel's source as a comment. The source is all that `torch.compile` keeps of a kernel, and
every cache on the way has it in its key.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from ..report import OnOob, require_choice, require_policy

Meaning: TypeAlias = Literal["tensor", "storage"]
Bounds: TypeAlias = Meaning | Mapping[str, Meaning] | None

_COMMENT = re.compile(r"  # tileguard: (fill|trap)((?: (?:\w+|\*)=(?:tensor|storage))*)\s*\Z")
_EVERY_ARGUMENT = "*"


@dataclass(frozen=True)
class Policy:
    on_oob: str
    meanings: Mapping[str, str]

    @staticmethod
    def of(on_oob: OnOob, bounds: Bounds) -> "Policy":
        meanings = bounds if isinstance(bounds, Mapping) else {} if bounds is None else {_EVERY_ARGUMENT: bounds}
        require_policy(on_oob)
        for meaning in meanings.values():
            require_choice("bounds", meaning, get_args(Meaning))
        return Policy(on_oob, dict(meanings))

    @staticmethod
    def written_in(function: Any) -> "Policy | None":
        comment = _COMMENT.search(getattr(function, "src", ""))
        return comment and Policy(comment[1], dict(pair.split("=") for pair in comment[2].split()))

    def written_into(self, function: Any) -> str:
        """The source of `function`, with this as its policy."""
        for name in self.meanings.keys() - {_EVERY_ARGUMENT, *function.arg_names}:
            raise ValueError(f"`bounds` names `{name}`, which is no parameter of `{function.__name__}`")
        pairs = "".join(f" {name}={meaning}" for name, meaning in sorted(self.meanings.items()))
        return f"{_COMMENT.sub('', function.src).rstrip()}  # tileguard: {self.on_oob}{pairs}\n"

    def meaning_of(self, parameter: str) -> str | None:
        return self.meanings.get(parameter, self.meanings.get(_EVERY_ARGUMENT))


DEFAULT = Policy("fill", {})
