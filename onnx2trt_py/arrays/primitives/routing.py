"""Lets `arrays/ragged/` take over the primitives that it has a rule for, while a user's converter runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
Router: TypeAlias = Callable[..., Any]
"""Takes the primitive, and then its arguments."""

_router: ContextVar[Router | None] = ContextVar("router", default=None)


def routed(primitive: F) -> F:
    @functools.wraps(primitive)
    def call(*arguments: Any, **keywords: Any) -> Any:
        router = _router.get()
        return primitive(*arguments, **keywords) if router is None else router(primitive, *arguments, **keywords)

    return cast(F, call)


@contextmanager
def routing(router: Router | None) -> Iterator[None]:
    token = _router.set(router)
    try:
        yield
    finally:
        _router.reset(token)
