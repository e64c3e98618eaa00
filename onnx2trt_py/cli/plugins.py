"""`plugins`: what a model needs besides TensorRT."""

from __future__ import annotations

from collections.abc import Sequence

import typer

from onnx2trt_py.backend.loading import load_backend
from onnx2trt_py.backend.log import captured_errors, logger_of
from onnx2trt_py.cli import options
from onnx2trt_py.cli.output import fields_of, print_json, print_table, reporting, say
from onnx2trt_py.engine.importing import new_network
from onnx2trt_py.inspection.plugins import NodeName, Requirement, Survey, survey_plugins

_NODES_SHOWN = 8


def plugins(
    model: options.Model,
    plugin_libs: options.PluginLibs = None,
    converters: options.Converters = None,
    allow_folders: options.AllowFolders = None,
    backend: options.Backend = options.BackendName.auto,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """List the plugins and libraries that a model needs. It takes no GPU and no build."""
    with reporting(as_json, verbose):
        options.load_extensions(backend, converters, plugin_libs)
        trt = load_backend(backend.value)
        with captured_errors():
            survey = survey_plugins(new_network(trt), logger_of(trt), model, allow_folders or ())
    if as_json:
        print_json({"ok": survey.ok} | fields_of(survey))
    else:
        _print(survey)
    raise typer.Exit(0 if survey.ok else 1)


def _print(survey: Survey) -> None:
    for requirement in survey.plugins:
        say(_title(requirement))
        rows = [("library", requirement.library), ("path", requirement.path)]
        if requirement.missing:
            rows.append(("missing", requirement.reason))
        elif requirement.library is None:
            rows.append(("library", "none loaded here: TensorRT or a Python module registered it"))
        print_table([*(row for row in rows if row[1]), ("nodes", _names(requirement.nodes))])
    if survey.unchecked:
        say(f"The converters of these nodes may need more: {_names(survey.unchecked)}")
        say(f"The import fails: {survey.obstacle}")
    elif not survey.plugins:
        say("The model needs no plugins.")


def _title(requirement: Requirement) -> str:
    if requirement.version is None:
        return requirement.plugin or "(a converter's library)"
    return f"{requirement.plugin} (version '{requirement.version}', namespace '{requirement.namespace}')"


def _names(nodes: Sequence[NodeName]) -> str:
    names = ["/".join([*node.functions, node.name]) for node in nodes[:_NODES_SHOWN]]
    rest = len(nodes) - len(names)
    return ", ".join(names) + (f" and {rest} more (see --json)" if rest else "")
