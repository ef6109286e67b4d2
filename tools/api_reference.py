"""Writes docs/api from the exports and their doc comments. It relies on the indentation that clang-format keeps.

With --check it writes nothing, and fails if a page is stale, or if an export has no doc comment or no use in tests/compat.
"""

import argparse
import ast
import dataclasses
import pathlib
import re
import sys
from collections.abc import Iterator

ROOT = pathlib.Path(__file__).resolve().parents[1]
MODULES = [
    "core",
    "numeric",
    "layout",
    "runtime",
    "memory",
    "tensor",
    "kernel",
    "algorithm",
    "quantize",
    "io",
    "testing",
    "catch2",
]
NOTE = "`tools/api_reference.py` makes this page from the doc comments."
TEXT = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|(?<!\w)\'(?:\\.|[^\'\\])\'', re.DOTALL)
ENDS_IN_CONSTRAINT = re.compile(r"^( +)requires requires.*(\n\1 .*)*(\n\1)?\}\Z", re.MULTILINE)
CLASS = re.compile(r"^ *(struct|class) (?:\[\[\w+\]\] |alignas\(\w+\) )?(\w+)[^;(]*?\{$", re.MULTILINE)


@dataclasses.dataclass
class Export:
    name: str
    text: str

    @property
    def is_documented(self) -> bool:
        return "///" in self.text or '"""' in self.text


def code_only(text: str) -> str:
    """Blanks comments and literals, and keeps every position."""
    return TEXT.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


def statements(text: str) -> Iterator[str]:
    """Splits declarations, each with the comments before it. A label of access is one too."""
    lines: list[str] = []
    depth = 0
    for line, code in zip(text.split("\n"), code_only(text).split("\n"), strict=True):
        if line.startswith("#") or not (lines or line.strip()):
            continue
        if not line.strip() and not code_only("\n".join(lines)).strip():
            lines = []  # a comment that belongs to no declaration
            continue
        lines.append(line)
        depth += sum(map(code.count, "({")) - sum(map(code.count, ")}"))
        ends = code.rstrip().endswith((";", "}", "public:", "private:", "protected:"))
        if depth == 0 and ends and not ENDS_IN_CONSTRAINT.search("\n".join(lines)):
            yield "\n".join(lines)
            lines = []


def without_body(text: str) -> str:
    """Cuts a function's body and initialisers, and a long value."""
    code, depth = code_only(text), 0
    is_function = code.rstrip().endswith("}")
    for at, letter in enumerate(code):
        if depth == 0 and is_function:
            is_constraint = "requires requires" in code[:at].rpartition("\n")[2]
            if letter == "{" and code[at - 1] == " " and not is_constraint:
                return text[:at].rstrip() + ";"
            if code.startswith(" : ", at) and ")" in code[:at]:
                return text[:at].rstrip() + ";"
        if depth == 0 and code.startswith("= []", at):
            return text[:at].rstrip() + ";"
        depth += (letter in "({") - (letter in ")}")
    return text


def interface_of(text: str) -> str:
    """Leaves out bodies, and what is not public."""
    opening = CLASS.search(code_only(text))
    if not opening or not code_only(text).rstrip().endswith("};"):
        return without_body(text)
    is_public, members = opening[1] == "struct", []
    body, _, closing = text[opening.end() :].rpartition("\n")
    for member in statements(body):
        code = code_only(member).strip()
        if code.endswith(":"):
            is_public = code == "public:"
        elif is_public and not re.match(r"static_assert|friend [\w:]+;", code):
            members.append(interface_of(member))
    return "\n".join([text[: opening.end()], *["public:"] * (opening[1] == "class"), *members, closing])


def name_of(text: str) -> str:
    code = re.sub(r"^  requires.*\n(?: {3,}.*\n| *\}.*\n)*", "", code_only(text), flags=re.MULTILINE)
    code = re.sub(r"\[\[.*?\]\]|\b(alignas|decltype)\(.*?\)", "", code)
    if operator := re.match(r"[^{;]*?\b(operator[^\w\s(]+)\(", code):
        return operator[1]
    while (shorter := re.sub(r"<[^<>]*>", "", code)) != code:
        code = shorter
    if match := re.search(r"\b(?:struct|class|concept|using) (?:class )? *([\w:]+)|(\w+) *[({=;]", code):
        return (match[1] or match[2]).rpartition("::")[2]
    raise ValueError(f"no name was found in {text!r}")


def exports_of(source: str) -> Iterator[Export]:
    if unknown := re.search(r"^export (?!module|import|namespace).*", source, re.MULTILINE):
        raise ValueError(f"put this in an exported namespace: {unknown[0]}")
    for block in re.findall(
        r"^export namespace weft \{\n(.*?)^\} // namespace weft$", source, re.MULTILINE | re.DOTALL
    ):
        for statement in statements(block):
            if code_only(statement).split()[:2] == ["namespace", "detail"]:
                continue
            text = re.sub(
                r"WEFT_\w+ |\[\[gnu::\w+\]\] | *// NOLINT.*|^ *// .*\n", "", interface_of(statement), flags=re.MULTILINE
            )
            if not re.fullmatch(r"\s*(template <.*>\s*)?(class|struct) \w+;", text, re.DOTALL):
                yield Export(name_of(text), text)


def shared_bases(exports: list[Export], sources: list[str]) -> Iterator[Export]:
    """Finds the classes of `detail` that give exported ones their members."""
    wanted = {name for export in exports for name in re.findall(r"public detail::(\w+)", export.text)}
    for source in sources:
        for match in re.finditer(
            r"^(///.*\n)*(template <.*\n)?(?:class|struct) (\w+).*\{\n(?: .*\n|\n|\w+:\n|#.*\n)*\};",
            source,
            re.MULTILINE,
        ):
            if match[3] in wanted:
                yield Export(f"detail::{match[3]}", interface_of(match[0]))


def is_private_field(member: ast.stmt) -> bool:
    return isinstance(member, ast.AnnAssign) and ast.unparse(member.target).startswith("_")


def python_exports() -> Iterator[Export]:
    package = ROOT / "python/weft"
    public = next(
        ast.literal_eval(node.value)
        for node in ast.parse((package / "__init__.py").read_text()).body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    )
    for path in sorted(package.glob("_[a-z]*.py*")):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Assign | ast.AnnAssign):
                name = ast.unparse(node).split()[0].rstrip(":")
                if name in public:
                    yield Export(
                        name,
                        f'{name}\n"""As in C++."""'
                        if isinstance(node, ast.Assign)
                        else f'{ast.unparse(node)}\n"""The preset that it was built for."""',
                    )
            elif isinstance(node, ast.FunctionDef | ast.ClassDef) and (
                node.name in public or node.name.endswith("Options") or node.name == "_Verdict"
            ):
                if path.suffix == ".pyi" and node.name in {"compare", "measure", "measure_ceiling"}:
                    continue  # the package wraps these
                node.body = [member for member in node.body if not is_private_field(member)]
                for function in ast.walk(node):
                    if isinstance(function, ast.FunctionDef):
                        function.body = (
                            function.body[:1] if ast.get_docstring(function) else [ast.Expr(ast.Constant(...))]
                        )
                yield Export(node.name, re.sub(r"\n\n+", "\n", ast.unparse(node)))


def page(title: str, language: str, exports: list[Export]) -> str:
    by_name: dict[str, list[str]] = {}
    for export in exports:
        by_name.setdefault(export.name, []).append(export.text)
    sections = [
        f"## `{name}`\n\n```{language}\n" + "\n\n".join(by_name[name]) + "\n```\n"
        for name in sorted(by_name, key=str.lower)
    ]
    return "\n".join([f"# {title}\n\n{NOTE}\n", *sections])


def faults_of(exports: list[Export], uses: str) -> Iterator[str]:
    used = set(re.findall(r"\w+", uses))
    for name in sorted({export.name for export in exports if not export.name.startswith(("operator", "_"))}):
        if not any(export.is_documented for export in exports if export.name == name):
            yield f"{name} has no doc comment"
        if name not in used:
            yield f"{name} is not used in tests/compat"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check = parser.parse_args().check
    sources = {
        module: [path.read_text() for path in sorted((ROOT / "modules" / module).rglob("*.cppm"))] for module in MODULES
    }
    exports = {module: [export for source in sources[module] for export in exports_of(source)] for module in MODULES}
    everything = [export for module in MODULES for export in exports[module]]
    pages = {
        module: page(f"weft.{module}", "cpp", [*exports[module], *shared_bases(everything, sources[module])])
        for module in MODULES
    }
    pages["python"] = page("The Python package", "python", python := list(python_exports()))
    links = "".join(f"- [{text.split('\n')[0][2:]}]({name}.md)\n" for name, text in pages.items())
    pages["README"] = f"# Every export\n\n{NOTE} `import weft;` gives all the modules but `weft.catch2`.\n\n{links}"

    def uses(pattern: str) -> str:
        return "".join(path.read_text() for path in (ROOT / "tests/compat").rglob(pattern))

    faults = [
        *faults_of(everything, code_only(uses("*.c*"))),
        *faults_of([one for one in python if not one.name.endswith("Options")], uses("*.py")),
    ]
    for name, text in pages.items():
        path = ROOT / "docs/api" / f"{name}.md"
        if not is_check:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            faults.append(f"docs/api/{name}.md is stale: run tools/api_reference.py")
    print(*faults, sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
