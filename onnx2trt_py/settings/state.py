"""How an engine keeps its state. A build works this out, and the import, the engine's note and its calls read it."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

LENGTH_INPUT = "ONNXTRT_cache_length"
"""INT32 [1]: how many tokens the caches hold before the call."""
WINDOW_INPUT = "ONNXTRT_cache_window"
"""Only its size counts: attention reads so many rows of each cache."""
CACHE_SWITCH = "use_cache_branch"
"""The input by which optimum's merged decoder tells its first call from the later ones."""
TOKEN_AXIS = 2  # Of a cache that TensorRT can update in place.


class Form(str, enum.Enum):
    HANDED_ON = "handed on"
    COPIED = "copied as it grows"
    APPENDED = "extended in place"
    SCATTERED = "updated in place"
    FIRST = "computed by the first call"
    GIVEN = "given by the caller"


class Axis(NamedTuple):
    input: str
    axis: int


@dataclass(frozen=True)
class StateTensor:
    """Names are the model's."""

    input: str
    output: str | None
    form: Form
    grows_along: int | None = None
    sized_by: tuple[Axis | None, ...] = ()
    """For each axis, that of another input which has the same size."""
    starts: str | None = None
    """The input that says where a scatter writes."""

    @property
    def is_in_place(self) -> bool:
        return self.form in (Form.APPENDED, Form.SCATTERED)


@dataclass(frozen=True)
class StateLayout:
    tensors: tuple[StateTensor, ...]
    room: int = 0
    """The most tokens that a growing cache holds."""
    tokens: Axis | None = None
    """Its size is the number of a call's new tokens."""
    mask: str | None = None
    """The input that has a column for each token, cached or new."""
    obstacle: str = ""
    """Why the caches are copied. Only the build knows it."""
    shares_weights: bool = False
    """Whether the import puts the weights into an order that serves both steps and prompts. Only the build needs it."""

    def of_form(self, *forms: Form) -> list[StateTensor]:
        return [one for one in self.tensors if one.form in forms]

    @property
    def in_place(self) -> list[StateTensor]:
        return [one for one in self.tensors if one.is_in_place]

    @cached_property
    def has_window(self) -> bool:
        return bool(self.of_form(Form.APPENDED))

    def to_json(self, names: Sequence[str]) -> dict[str, Any]:
        """An engine's name is short, so ports go by their place among `names`, and like tensors share a row."""
        place = {name: index for index, name in enumerate(names)}

        def axis(one: Axis | None) -> tuple[int, int] | None:
            return one and (place[one.input], one.axis)

        rows: dict[tuple[Any, ...], list[int | None]] = {}
        for one in self.tensors:
            kind = one.form.name, one.grows_along, tuple(map(axis, one.sized_by)), place.get(one.starts or "")
            rows.setdefault(kind, []).extend([place[one.input], place.get(one.output or "")])
        tensors = [[*kind, ports] for kind, ports in rows.items()]
        return {"tensors": tensors, "room": self.room, "tokens": axis(self.tokens), "mask": place.get(self.mask or "")}

    @classmethod
    def from_json(cls, items: dict[str, Any], names: Sequence[str]) -> StateLayout:
        def name(place: int | None) -> str | None:
            return None if place is None else names[place]

        def axis(pair: list[int] | None) -> Axis | None:
            return Axis(names[pair[0]], int(pair[1])) if pair else None

        tensors = [
            StateTensor(names[taken], name(given), Form[form], along, tuple(map(axis, sized_by)), name(starts))
            for form, along, sized_by, starts, ports in items["tensors"]
            for taken, given in zip(ports[::2], ports[1::2], strict=True)
        ]
        return cls(tuple(tensors), int(items["room"]), axis(items["tokens"]), name(items["mask"]))

    def __str__(self) -> str:
        lines = []
        for form in Form:
            if pairs := [f"{one.input!r}" + f" from {one.output!r}" * bool(one.output) for one in self.of_form(form)]:
                shown = pairs if len(pairs) < 5 else [*pairs[:2], f"{len(pairs) - 3} more", pairs[-1]]
                lines.append(f"State that is {form.value}: {', '.join(shown)}.")
        if self.room:
            lines.append(f"The caches have room for {self.room} tokens.")
        if self.obstacle:
            lines.append(f"They cannot be updated in place, since {self.obstacle}.")
        return "\n".join(lines)
