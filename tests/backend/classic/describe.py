"""Prints the names and signatures of a TensorRT module as JSON: python describe.py MODULE."""

import importlib
import inspect
import json
import re
import sys


def split(text):
    """At the commas outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([<") - (character in ")]>")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]


def plain_type(text):
    """Without what only differs by the package's name or by pybind11's release."""
    text = re.sub(r"\b(\w+(\.|::))+", "", text).replace(" | SupportsIndex", "")
    for spelling, plain in [("SupportsInt", "int"), ("SupportsFloat", "float"), ("Sequence", "list"), ("List", "list")]:
        text = text.replace(spelling, plain)
    return text.replace("Tuple", "tuple").replace("buffer", "Buffer").replace("CapsuleType", "capsule")


def overloads(name, function):
    """From pybind11's docstring: for each, a list of [name, type, whether it has a default]."""
    found = []
    for text in re.findall(rf"^(?:\d+\. )?{name}\((.*)\) -> ", function.__doc__ or "", re.MULTILINE):
        parameters = [re.match(r"(\w+): (.*?)( = .*)?$", part) for part in split(text)]
        if all(parameters):
            found.append([[one[1], plain_type(one[2]), bool(one[3])] for one in parameters if one[1] != "self"])
    return found


def describe(holder):
    members = {}
    for name in dir(holder):
        if name.startswith("_") and name != "__init__":
            continue
        member = inspect.getattr_static(holder, name)
        if inspect.ismodule(member):
            continue
        members[name] = {
            "overloads": overloads(name, getattr(holder, name)) if inspect.isroutine(member) else [],
            "writable": isinstance(member, property) and member.fset is not None,
            "enumerator": name in getattr(holder, "__members__", ()),
        }
    return members


if __name__ == "__main__":
    module = importlib.import_module(sys.argv[1])
    classes = {name: describe(cls) for name, cls in vars(module).items() if inspect.isclass(cls)}
    classes["Severity"] = describe(module.ILogger.Severity)
    json.dump({"": describe(module)} | classes, sys.stdout)
