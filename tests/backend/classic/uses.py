"""Reads which TensorRT names our source uses, and says which of them a release lacks.

The source holds TensorRT's objects untyped, so a name is followed in every class that has it in any release.
"""

import ast
import functools
import re
from dataclasses import dataclass

CONTAINER_METHODS = {*dir(list), *dir(dict), *dir(set)}  # Some of TensorRT's collections have them too.
parse = functools.cache(ast.parse)


@functools.cache
def walk(tree):
    return list(ast.walk(tree))


@dataclass(frozen=True)
class Gap:
    name: str  # Such as "IBuilderConfig.set_flag".
    problem: str
    file: str
    line: int
    probes: frozenset[str]  # The features that the file detects, itself or through api.py.


def find_gaps(sources, release, others):
    """`sources` maps file names to text. `release` and each of `others` is what describe.py prints."""
    trees = {file: parse(text) for file, text in sources.items()}
    reader = Reader(release, others, trees.values())
    helpers = [node for file, tree in trees.items() if file.endswith("api.py") for node in tree.body]
    gaps = []
    for file, tree in trees.items():
        nearby = mentioned_in([tree])
        probes = probes_in([tree, *(node for node in helpers if getattr(node, "name", None) in nearby)])
        for node in walk(tree):
            found = dict.fromkeys(reader.gaps(node, nearby))
            gaps += [Gap(name, problem, file, node.lineno, probes) for name, problem in found]
    return gaps


def mentioned_in(trees):
    return set().union(*map(names_in, trees))


@functools.cache
def names_in(tree):
    return {name for node in walk(tree) for name in [last_name(node), *words(node)]}


def probes_in(trees):
    """The rows of `Feature`, and the names that are asked for, directly or through a function that asks."""
    nodes = [node for tree in trees for node in walk(tree)]
    askers = {
        node.name
        for node in nodes
        if isinstance(node, ast.FunctionDef) and any(isinstance(asked_by(one), ast.Name) for one in walk(node))
    }
    passed = [
        one for node in nodes if isinstance(node, ast.Call) and last_name(node.func) in askers for one in node.args
    ]
    rows = [node.attr for node in nodes if isinstance(node, ast.Attribute) and last_name(node.value) == "Feature"]
    return frozenset([*rows, *(word for node in (*map(asked_by, nodes), *passed) for word in words(node))])


def asked_by(node):
    """The operand of `hasattr`, of `getattr` with a default, or of `get` or `in` on `__members__`."""
    if isinstance(node, ast.Call) and (last_name(node.func), len(node.args)) in (("hasattr", 2), ("getattr", 3)):
        return node.args[1]
    if isinstance(node, ast.Call) and last_name(node.func) == "get":
        return node.args[0] if last_name(getattr(node.func, "value", None)) == "__members__" else None
    if isinstance(node, ast.Compare) and last_name(node.comparators[0]) == "__members__":
        return node.left
    return None


def last_name(node):
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def is_table(node):
    return last_name(node) in ("Feature", "Quirk")


def is_module(node):
    return last_name(node) in ("trt", "_trt") or (isinstance(node, ast.Call) and last_name(node.func) == "module_of")


def words(node):
    """What a string can name: one identifier, or several in capitals."""
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        return []
    return node.value.split() if re.fullmatch(r"\w+|[A-Z0-9_ ]+", node.value) else []


def accepts(overload, call):
    """The types of the parameters that the call fills, or None if it does not fit."""
    if any(isinstance(one, ast.Starred) for one in call.args) or any(one.arg is None for one in call.keywords):
        count = next((i for i, one in enumerate(call.args) if isinstance(one, ast.Starred)), len(call.args))
        return [kind for _, kind, _ in overload[:count]] if count <= len(overload) else None
    rest = {name: (kind, optional) for name, kind, optional in overload[len(call.args) :]}
    keywords = [one.arg for one in call.keywords]
    if len(call.args) > len(overload) or not rest.keys() >= set(keywords):
        return None
    if not all(optional or name in keywords for name, (_, optional) in rest.items()):
        return None
    return [kind for _, kind, _ in overload[: len(call.args)]] + [rest[name][0] for name in keywords]


class Reader:
    def __init__(self, release, others, trees):
        self.release = release
        self.owners = {}  # By member name and then class: its description in each other release that has it.
        for other in others:
            for cls, members in other.items():
                for name, member in members.items():
                    self.owners.setdefault(name, {}).setdefault(cls, []).append(member)
        nodes = [node for tree in trees for node in walk(tree)]
        self.mentioned = mentioned_in(trees)
        self.ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        self.ours |= {last_name(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
        self.anywhere = {name for members in release.values() for name in members}

    def gaps(self, node, nearby):
        if isinstance(node, ast.Attribute):
            yield from self.attribute(node)
            if (
                node.attr.isupper() and self.named_class(node) is None and not is_table(node.value)
            ):  # Perhaps of an enumeration in a variable.
                yield from self.string(node.attr, nearby)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            yield from self.call(node)
        for word in words(node):
            yield from self.string(word, nearby)

    def named_class(self, node):
        """The class that an attribute certainly belongs to, where "" is the module."""
        if is_module(node.value):
            return ""
        if isinstance(node.value, ast.Attribute) and is_module(node.value.value) and node.value.attr[0].isupper():
            return node.value.attr
        if last_name(node.value) in ("network", "_network") and node.attr.startswith(("add_", "mark_", "set_")):
            return "INetworkDefinition"
        return None

    def classes(self, node):
        """Those that an attribute may belong to."""
        if node.attr.startswith("_") or last_name(node.value) == "self":
            return []
        if (cls := self.named_class(node)) is not None:
            return [cls]
        if node.attr in CONTAINER_METHODS:
            return []
        known = [cls for cls in self.owners.get(node.attr, ()) if cls and not node.attr.isupper()]
        return [cls for cls in known if cls in self.release]  # One that the release lacks cannot be met there.

    def attribute(self, node):
        for cls in self.classes(node):
            member = self.release.get(cls, {}).get(node.attr)
            was_writable = any(one["writable"] for one in self.owners.get(node.attr, {}).get(cls, ()))
            if member is None:
                yield f"{cls}.{node.attr}".lstrip("."), "is missing"
            elif isinstance(node.ctx, ast.Store) and was_writable and not member["writable"]:
                yield f"{cls}.{node.attr}", "is read-only"

    def call(self, call):
        name, is_certain = call.func.attr, self.named_class(call.func) is not None
        for cls in self.classes(call.func):
            cls, member = (name, "__init__") if not cls and name in self.release else (cls, name)
            offered = self.release.get(cls, {}).get(member, {}).get("overloads")
            if not offered:
                continue
            elsewhere = [one for other in self.owners.get(member, {}).get(cls, ()) for one in other["overloads"]]
            wanted = [types for one in elsewhere if (types := accepts(one, call)) is not None]
            fitting = [types for one in offered if (types := accepts(one, call)) is not None]
            if (wanted or is_certain) and not fitting:
                yield f"{cls}.{member}".lstrip("."), "does not take these arguments"
            elif wanted and not any(types in fitting for types in wanted):
                yield f"{cls}.{member}".lstrip("."), f"takes {fitting[0]}, and elsewhere {wanted[0]}"

    def string(self, word, nearby):
        """Enumerators, classes and settings that are reached through `getattr`, `setattr` or `__members__`."""
        owners = self.owners.get(word, {})
        enums = [cls for cls, members in owners.items() if members[0]["enumerator"]]
        if "LayerType" in enums:  # Compared with the kinds of the layers that a network has.
            return
        if enums:  # It is taken for a member of an enumeration that its file names, or else that any file does.
            likely = [cls for cls in enums if cls in nearby] or [cls for cls in enums if cls in self.mentioned]
            if not any(word in self.release.get(cls, ()) for cls in likely):
                yield from ((f"{cls}.{word}", "is missing") for cls in likely if cls in self.release)
        elif word not in self.anywhere and word not in self.ours:
            yield from ((f"{cls}.{word}".lstrip("."), "is missing") for cls in owners if cls in self.release)
