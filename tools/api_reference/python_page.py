"""Makes the page of the Python package from its sources and stubs, without importing it."""

import ast
import copy
import dataclasses
import itertools
import pathlib
import re
import sys
from collections.abc import Iterator

from pages import Declaration, Page

# `__init__.py` takes all the functions of this stub with `import *`. It is generated, and may be absent.
REFERENCES_STUB = "_references.pyi"


@dataclasses.dataclass
class Definition:
    name: str
    file: pathlib.Path
    interface: ast.stmt
    attribute_docstring: str | None  # the string that follows an assignment

    def declaration(self, needs_comment: bool) -> Declaration:
        text = re.sub(r"\n\n+", "\n", ast.unparse(self.interface))
        if isinstance(self.interface, ast.FunctionDef | ast.ClassDef):
            docstring = ast.get_docstring(self.interface)
        elif docstring := self.attribute_docstring:
            text += f'\n"""{docstring}"""'
        return Declaration(self.name, text, bool(docstring), needs_comment)


def parse(path: pathlib.Path) -> ast.Module:
    return ast.parse(path.read_bytes(), path)


def name_of(node: ast.stmt) -> str | None:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.TypeAlias(name=ast.Name(id=name)):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.AugAssign(target=ast.Name(id=name)):
            return name
    return None


def string_of(node: ast.AST | None) -> str | None:
    match node:
        case ast.Expr(value=ast.Constant(value=str(text))) | ast.Constant(value=str(text)):
            return text
    return None


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")


def public_members(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Keeps a docstring only if it keeps what that describes."""
    is_kept = True
    for member in body:
        if string_of(member) is None:
            is_kept = not is_private(name_of(member) or "")
        if is_kept:
            yield member


def interface_of(node: ast.stmt) -> ast.stmt:
    """Leaves out bodies, private members, and the arguments from which a constant is made."""
    ellipsis = ast.Constant(...)
    node = copy.copy(node)
    match node:
        case ast.FunctionDef():
            node.body = node.body[:1] if ast.get_docstring(node) else [ast.Expr(ellipsis)]
        case ast.ClassDef():
            members = public_members(node.body)
            node.body = [interface_of(one) if isinstance(one, ast.FunctionDef) else one for one in members]
            node.body = node.body or [ast.Expr(ellipsis)]
        case ast.Assign(value=ast.Call(func=maker)) | ast.AnnAssign(value=ast.Call(func=maker)):
            node.value = ast.Call(maker, [ellipsis], [])
    return node


def definitions_in(path: pathlib.Path) -> Iterator[Definition]:
    for node, following in itertools.pairwise([*parse(path).body, None]):
        if node and (name := name_of(node)):
            yield Definition(name, path, interface_of(node), string_of(following))


def definitions_by_name(package: pathlib.Path) -> dict[str, list[Definition]]:
    """Takes each name from one file: a .py before a .pyi, and then the module from which `__init__.py` imports it."""
    imported = {
        (alias.name, node.module.rpartition(".")[2])
        for node in parse(package / "__init__.py").body
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    }
    paths = [*sorted(package.rglob("*.py")), *sorted(package.rglob("*.pyi"))]
    definitions = [definition for path in paths for definition in definitions_in(path)]
    definitions.sort(key=lambda one: (one.file.suffix != ".py", (one.name, one.file.stem) not in imported))
    by_name: dict[str, list[Definition]] = {}
    for definition in definitions:
        overloads = by_name.setdefault(definition.name, [])
        if not overloads or overloads[0].file == definition.file:
            overloads.append(definition)
    return by_name


def public_names(package: pathlib.Path) -> set[str]:
    lists = [node for node in parse(package / "__init__.py").body if name_of(node) == "__all__"]
    names = {name for node in lists for part in ast.walk(node) if (name := string_of(part))}
    if (package / REFERENCES_STUB).exists():
        functions = [node for node in parse(package / REFERENCES_STUB).body if isinstance(node, ast.FunctionDef)]
        names |= {function.name for function in functions if not is_private(function.name)}
    return names


def supporting_names(public: set[str], definitions: dict[str, list[Definition]]) -> set[str]:
    """Returns the other classes and type aliases that the public definitions name, and those that they name in turn."""
    types = {
        name for name, (first, *_) in definitions.items() if isinstance(first.interface, ast.ClassDef | ast.TypeAlias)
    }
    shown, unread = set(public), list(public)
    while unread:
        nodes = [node for definition in definitions[unread.pop()] for node in ast.walk(definition.interface)]
        named = ({node.id for node in nodes if isinstance(node, ast.Name)} & types) - shown
        shown |= named
        unread += named
    return shown - public


def python_page(package: pathlib.Path) -> Page:
    definitions, public = definitions_by_name(package), public_names(package)
    if undefined := sorted(public - definitions.keys()):
        sys.exit(f"__all__ has {', '.join(undefined)}, which no file of {package} defines")
    supporting = supporting_names(public, definitions)
    return Page(
        file_name="python.md",
        title="The Python package",
        language="python",
        exports=[one.declaration(needs_comment=True) for name in public for one in definitions[name]],
        supporting=[one.declaration(needs_comment=False) for name in supporting for one in definitions[name]],
    )
