"""`plugins`: what a model needs besides TensorRT."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from onnx2trt_py.backend.loading import load_backend, new_network
from onnx2trt_py.backend.log import captured_errors, log, logger_of
from onnx2trt_py.cli import options
from onnx2trt_py.cli.output import fields_of, print_json, print_table, reporting, say
from onnx2trt_py.inspection.plugins import NodeName, Requirement, Survey, survey_plugins
from onnx2trt_py.plugins.libraries import LibraryError
from onnx2trt_py.plugins.loading import load_plugin_library
from onnx2trt_py.plugins.search import Dependency, LibrarySearch

_SHOWN = 8


@options.taking(*options.CODE, *options.PLUGINS, *options.BACKEND)
def plugins(
    model: options.Model,
    search: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Find the libraries to ship in this folder, without running their code."),
    ] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    **flags: Any,
) -> None:
    with reporting(as_json, verbose):
        settings = options.settings_of(flags)
        trt = load_backend(settings.backend)
        unopened = _load(list(map(str, settings.plugin_libs)), logger_of(trt))
        files = LibrarySearch(search or (), unopened) if search or unopened else None
        with captured_errors():
            survey = survey_plugins(new_network(trt), logger_of(trt), model, settings, files)
    if as_json:
        unasked = () if files else ("skipped",) if survey.converted else ("skipped", "converted")
        print_json({"ok": survey.ok} | {key: item for key, item in fields_of(survey).items() if key not in unasked})
    else:
        _print(survey)
    raise typer.Exit(0 if survey.ok else 1)


def _load(libraries: Sequence[str], logger: Any) -> list[Path]:
    """Returns the libraries that do not open here for lack of another, such as the driver's."""
    unopened = []
    for library in libraries:
        try:
            load_plugin_library(library, logger)
        except LibraryError as error:
            search = LibrarySearch()
            file = search.locate(str(Path(library).absolute()) if Path(library).is_file() else library)
            if file is None or not any(one.missing for one in search.dependencies(str(file.path))):
                raise
            log.warning("%s. Its file is read instead", error)
            unopened.append(file.path)
    return unopened


def _print(survey: Survey) -> None:
    for requirement in survey.plugins:
        say(_title(requirement))
        guessed = " (read from the file; not loaded)" * requirement.read_from_file
        rows = [("library", requirement.library and requirement.library + guessed), ("path", requirement.path)]
        if requirement.missing:
            rows.append(("missing", requirement.reason))
        elif requirement.library is None:
            rows.append(("library", "none loaded here: TensorRT or a Python module registered it"))
        rows.append(("unchecked", requirement.unchecked))
        rows += [("also in", path) for path in requirement.candidates if path != requirement.path]
        rows += _dependency_rows(requirement.dependencies)
        print_table([*(row for row in rows if row[1]), ("nodes", _names(requirement.nodes))])
    for one in survey.converted:
        say(f"{one.operator} needs no library: {'a built-in' if one.built_in else 'your'} converter serves it")
        print_table([*(("also in", path) for path in one.candidates), ("nodes", _names(one.nodes))])
    if survey.unchecked:
        say(f"The converters of these nodes may need more: {_names(survey.unchecked)}")
        say(f"The import fails: {survey.obstacle}")
    elif not survey.plugins:
        say("The model needs no plugins.")
    skipped = sorted(survey.skipped, key=lambda file: ".so" not in Path(file.path).name)
    for file in skipped[:_SHOWN]:
        say(f"Skipped {file.path}: {file.reason}.")
    if skipped[_SHOWN:]:
        say(f"Skipped {len(skipped) - _SHOWN} more files (see --json).")


def _dependency_rows(dependencies: Sequence[Dependency]) -> list[tuple[str, str]]:
    def names(source: str) -> str:
        return ", ".join(one.name for one in dependencies if one.source == source)

    absent = " (missing here)" * any(one.missing for one in dependencies if one.source == "driver")
    return [
        *(("needs", f"{one.name}: {one.path}") for one in dependencies if one.source == "search"),
        *(("missing", f"{one.name}, which {one.needed_by} needs") for one in dependencies if one.source is None),
        ("installed", names("system")),
        ("from the driver", names("driver") + absent),
    ]


def _title(requirement: Requirement) -> str:
    if requirement.version is None:
        return requirement.plugin or "(a converter's library)"
    return f"{requirement.plugin} (version '{requirement.version}', namespace '{requirement.namespace}')"


def _names(nodes: Sequence[NodeName]) -> str:
    names = ["/".join([*node.functions, node.name]) for node in nodes[:_SHOWN]]
    rest = len(nodes) - len(names)
    return ", ".join(names) + (f" and {rest} more (see --json)" if rest else "")
