"""`cache`: the engines that sessions keep on disk."""

from __future__ import annotations

import time
from typing import Annotated

from typer import Option

from onnx2trt_py.cli import options
from onnx2trt_py.cli.output import print_json, print_table, reporting, say
from onnx2trt_py.session.cache import Cache


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete them all.")] = False, as_json: options.Json = False
) -> None:
    with reporting(as_json):
        store = Cache()
        if clear:
            store.clear()
        entries = store.entries()
    rows = [
        {
            "model": entry.about.get("model"),  # Other releases share the folder.
            "precision": entry.about.get("precision"),
            "bytes": entry.size,
            "last_used": time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used)),
            "inputs": entry.about.get("inputs", ""),
        }
        for entry in entries
    ]
    if as_json:
        print_json({"ok": True, "folder": store.folder, "limit": store.limit, "engines": rows})
        return
    total = sum(entry.size for entry in entries)
    say(f"{store.folder} holds {len(rows)} engine{'s' * (len(rows) != 1)}, in {_mib(total)} of {_mib(store.limit)}.")
    print_table(
        (row["model"], row["precision"] or "", _mib(row["bytes"]), row["last_used"], f"{row['inputs']:.100}")
        for row in rows
    )


def _mib(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB"
