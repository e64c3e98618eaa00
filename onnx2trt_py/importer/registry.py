"""Converters by domain, operator and opset. A converter's signature is its schema."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, TypeVar

import numpy as np

from onnx2trt_py.errors import ErrorCode, invalid, unsupported
from onnx2trt_py.model.graph import Graph, canonical_domain

F = TypeVar("F", bound=Callable[..., Any])

ATEN = "org.pytorch.aten"
ATEN_SELECTORS = ("operator", "overload_name")
# The stock parser ignores a node's domain, so exporters for TensorRT write what they like.
NVIDIA_DOMAINS = ("", "TRT", "trt", "trt.plugins", "nvidia", "com.nvidia")

_TAG = "_onnx2trt_py_converters"
_BUILT_IN_PACKAGE = "onnx2trt_py.ops."
_ATTRIBUTE_TYPES: dict[str, type | tuple[type, ...]] = {
    "int": int,
    "float": (float, int),
    "str": str,
    "Array": np.ndarray,
    "Graph": Graph,
}
_ANNOTATION = re.compile(r"(?:[\w.]*(Sequence|list)\[)?(\w+)\]?(?: \| None)?")


def _fits(item: Any, expected: str, is_list: bool) -> bool:
    if is_list:
        return isinstance(item, (list, tuple)) and all(map(isinstance, item, repeat(_ATTRIBUTE_TYPES[expected])))
    return isinstance(item, _ATTRIBUTE_TYPES[expected])


class Schema:
    def __init__(self, function: Callable[..., Any]) -> None:
        _, *parameters = inspect.signature(function).parameters.values()
        inputs = [one for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
        attributes = [one for one in parameters if one.kind is one.KEYWORD_ONLY]
        self.input_names = [one.name for one in inputs]
        self.required_inputs = sum(one.default is one.empty for one in inputs)
        rest = [one.annotation for one in parameters if one.kind is one.VAR_POSITIONAL]
        self.any_inputs, self.requires_all_inputs = bool(rest), rest == ["Value"]
        self.any_attributes = any(one.kind is one.VAR_KEYWORD for one in parameters)
        self.required_attributes = [one.name for one in attributes if one.default is one.empty]
        self.attribute_types = {one.name: self._expected_type(one.annotation) for one in attributes}

    @staticmethod
    def _expected_type(annotation: Any) -> tuple[str, bool] | None:
        """Read as text, since annotations may be strings that cannot be evaluated."""
        match = _ANNOTATION.fullmatch(annotation.__name__ if type(annotation) is type else str(annotation))
        return (match[2], bool(match[1])) if match and match[2] in _ATTRIBUTE_TYPES else None


@dataclass(frozen=True)
class Converter:
    domain: str
    op_type: str
    since: int
    function: Callable[..., Any]
    reference: Callable[..., Any] | bool | None = None
    plugin_versions: tuple[str, ...] = ()  # Of the plugin that it stands in for.

    def is_for_lookup(self, attribute: str) -> bool:
        """Such an attribute reaches only a function that names it."""
        selects = self.domain == ATEN and self.op_type != "ATen" and attribute in ATEN_SELECTORS
        return selects or attribute.startswith("plugin_")

    @cached_property
    def is_built_in(self) -> bool:
        return str(getattr(self.function, "__module__", "")).startswith(_BUILT_IN_PACKAGE)

    @cached_property
    def schema(self) -> Schema:
        return Schema(self.function)

    def __call__(self, ctx: Any, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        if ctx.checks.is_trusting == self.is_built_in:  # As for nearly every node.
            return self.apply(ctx, inputs, attributes)
        with ctx.checks.trusting(self.is_built_in):
            return self.apply(ctx, inputs, attributes)

    def apply(self, ctx: Any, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        """The function alone, which as its own reference runs outside an import."""
        return self.function(ctx, *self._checked_inputs(inputs), **self._checked_attributes(attributes))

    def check(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> None:
        """Raises what a call would, short of running the function."""
        self._checked_inputs(inputs)
        self._checked_attributes(attributes)

    def _checked_inputs(self, inputs: Sequence[Any]) -> Sequence[Any]:
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        schema = self.schema
        if len(inputs) > len(schema.input_names) and not schema.any_inputs:
            raise invalid(f"{self.op_type} takes at most {len(schema.input_names)} input(s), and has {len(inputs)}")
        for index in range(schema.required_inputs):
            if index >= len(inputs) or inputs[index] is None:
                raise invalid(f"{self.op_type} lacks its input {index} ('{schema.input_names[index]}')")
        if schema.requires_all_inputs and self.is_built_in:
            for index in range(len(schema.input_names), len(inputs)):
                if inputs[index] is None:
                    raise invalid(f"{self.op_type} lacks its input {index}")
        return inputs

    def _checked_attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        schema, taken = self.schema, {}
        for name, item in attributes.items():
            if name in schema.attribute_types:
                expected = schema.attribute_types[name]
                if expected and item is not None and not _fits(item, *expected):
                    kind = f"a list of {expected[0]}" if expected[1] else expected[0]
                    raise invalid(f"attribute '{name}' must be {kind}, and is {item!r:.80}")
            elif self.is_for_lookup(name):
                continue
            elif not schema.any_attributes:
                raise unsupported(
                    f"the converter for {self.op_type} does not take attribute '{name}'; "
                    f"it takes {', '.join(schema.attribute_types) or 'none'}",
                    ErrorCode.UNSUPPORTED_NODE_ATTR,
                )
            taken[name] = item
        for name in schema.required_attributes:
            if name not in taken:
                raise invalid(f"{self.op_type} lacks its attribute '{name}'")
        return taken


class Registry:
    def __init__(self, converters: Iterable[Converter] = ()) -> None:
        self._table: dict[tuple[str, str], dict[int, Converter]] = {}
        self._complete: frozenset[tuple[str, str]] = frozenset()
        self._add_deferred: Callable[[], None] = lambda: None
        for one in converters:
            self.add(one)

    def add(self, added: Converter) -> None:
        """Replaces one for the same first opset."""
        self._table.setdefault((added.domain, added.op_type), {})[added.since] = added

    def defer(self, add_others: Callable[[], None]) -> None:
        """`add_others` is called whenever an operator is asked for that has no converter as of now."""
        self._complete, self._add_deferred = frozenset(self._table), add_others

    def find(self, domain: str, op_type: str, opset: int) -> Converter | None:
        versions = self._by_opset(domain, op_type)
        since = max((since for since in versions if since <= opset), default=None)
        return None if since is None else versions[since]

    def versions(self, domain: str, op_type: str) -> list[Converter]:
        """The oldest first."""
        return [one for _, one in sorted(self._by_opset(domain, op_type).items())]

    def _by_opset(self, domain: str, op_type: str) -> dict[int, Converter]:
        if (domain, op_type) not in self._complete:
            self._add_deferred()
        return self._table.get((domain, op_type), {})

    def __bool__(self) -> bool:
        return bool(self._table)

    def __iter__(self) -> Iterator[Converter]:
        self._add_deferred()
        return iter([one for versions in self._table.values() for one in versions.values()])


def operator_of(domain: str, op_type: str, attributes: Mapping[str, Any]) -> tuple[str, str]:
    """A node's domain and type. An ATen fallback node counts as the operator that it names."""
    if op_type == "ATen" and domain in ("", ATEN) and isinstance(attributes.get("operator"), str):
        return ATEN, attributes["operator"].removeprefix("aten::")
    return domain, op_type


def find_converter(
    registries: Iterable[Registry], domain: str, op_type: str, opset: int, attributes: Mapping[str, Any]
) -> Converter | None:
    """The first registry's that has one. Within it, one for a single ATen operator beats one for all."""
    keys = dict.fromkeys([operator_of(domain, op_type, attributes), (domain, op_type)])
    return next(filter(None, (registry.find(*key, opset) for registry in registries for key in keys)), None)


BUILT_IN = Registry()
USER = Registry()
_destination = ContextVar("destination", default=USER)


@contextmanager
def registering_in(registry: Registry) -> Iterator[None]:
    """Within the block, `@converter` fills this registry in place of the process-wide one."""
    token = _destination.set(registry)
    try:
        yield
    finally:
        _destination.reset(token)


def converter(
    op_type: str,
    *,
    domain: str | Sequence[str] = "",
    since: int = 1,
    register: bool = True,
    reference: Callable[..., Any] | bool | None = None,
) -> Callable[[F], F]:
    """Declares a function as the converter of an operator, in one domain or several, from opset `since` on.

    It applies to every parser in the process; with `register=False`, only to those given it in `converters=`.

    `reference` defines the operator in numpy, for `check`, `check_node` and `verify`. It gets the inputs as arrays and
    the attributes by keyword, after a `ctx` with `.node` if its first parameter has that name. True means the
    converter itself.
    """
    if not isinstance(op_type, str):
        raise TypeError('converter needs the operator\'s name: write @converter("Name")')
    domains = [domain] if isinstance(domain, str) else list(domain)
    if not domains or not all(isinstance(name, str) for name in domains):
        raise TypeError(f"domain is a name or several names, not {domain!r}")
    if not (reference is None or isinstance(reference, bool) or callable(reference)):
        raise TypeError(f"reference is a function, or True for the converter itself, not {reference!r}")

    def declare(function: F) -> F:
        for name in domains:
            declared = Converter(canonical_domain(name), op_type, since, function, reference)
            setattr(function, _TAG, (*getattr(function, _TAG, ()), declared))
            if register:
                (BUILT_IN if declared.is_built_in else _destination.get()).add(declared)
        return function

    return declare


def stands_in_for(
    plugin: str, *, domain: Sequence[str], reference: Callable[..., Any], versions: tuple[str, ...] = ("1",)
) -> Callable[[F], F]:
    """Declares a built-in converter that serves a node only where the plugin of that name cannot be added."""

    def declare(function: F) -> F:
        for name in domain:
            BUILT_IN.add(Converter(name, plugin, 1, function, reference, versions))
        return function

    return declare


def declared_by(holder: object) -> list[Converter]:
    """The converters that a function is declared as, or that a module's members are."""
    members = vars(holder).values() if inspect.ismodule(holder) else [holder]
    declared = [inspect.getattr_static(member, _TAG, ()) for member in members]
    return [one for group in declared for one in group if not one.is_built_in]


def registry_of(holders: Iterable[object]) -> Registry:
    """For one parser's `converters=`, from functions and modules."""
    registry = Registry()
    for holder in holders:
        if not hasattr(holder, _TAG) and not inspect.ismodule(holder):
            raise TypeError(f"{holder!r} is not a converter: decorate it with @converter(..., register=False)")
        for one in declared_by(holder) if inspect.ismodule(holder) else getattr(holder, _TAG):
            registry.add(one)
    return registry
