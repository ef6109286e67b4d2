"""Chooses what the page of each C++ module shows: its public exports, and the other names that a reader then needs."""

import pathlib
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from cpp_comments import paragraphs_of
from cpp_declarations import CLASSES, declaration_lines
from doxygen_xml import Compounds, children_of, qualified_name, read_compounds, text_of
from pages import Declaration, Page

PRIVATE_FOLDERS = {"emulator", "include", "prelude"}
COMMENT_OR_STRING = re.compile(r'//.*|"(?:\\.|[^"\\])*"')
NAME = re.compile(r"(?<![\w.:])(?:weft::)?((?:detail::)?\w+)")


def declaration_of(element: Element, compounds: Compounds) -> Declaration:
    name = qualified_name(element)
    text = "\n".join(declaration_lines(element, compounds))
    return Declaration(name, text, bool(paragraphs_of(element)), needs_comment=not re.match(r"operator\W", name))


def namespace_members(compounds: Compounds) -> list[Element]:
    """Returns what lies directly in a namespace, exported or not, and so leaves out nested classes."""
    namespaces = [compound for compound in compounds.values() if compound.get("kind") == "namespace"]
    return [member for namespace in namespaces for member in children_of(namespace, compounds)]


def public_exports(module: Element, compounds: Compounds) -> list[Element]:
    classes = {qualified_name(compound) for compound in compounds.values() if compound.get("kind") in CLASSES}
    return [
        export
        for export in children_of(module, compounds)
        if "detail" not in qualified_name(export).split("::")
        and qualified_name(export).rpartition("::")[0] not in classes
    ]


def own_names(element: Element) -> set[str]:
    """Returns the template parameters and the members of a declaration, which hide the namespace's names."""
    parameters = element.findall(".//templateparamlist/param")
    return {
        *((text_of(one, "declname") or text_of(one, "type")).rpartition(" ")[2] for one in parameters),
        *(text_of(member, "name") for member in element.findall("sectiondef/memberdef[@kind='typedef']")),
        *(text_of(nested).rpartition("::")[2] for nested in element.findall("innerclass")),
    }


def names_used_by(element: Element, compounds: Compounds) -> Iterator[str]:
    """Yields each name from `weft` down that the shown code may mean.

    Doxygen links no name in a constraint, so the names are looked up here.
    """
    code = COMMENT_OR_STRING.sub("", "\n".join(declaration_lines(element, compounds)))
    for name in sorted(set(NAME.findall(code)) - own_names(element)):
        yield name
        if qualified_name(element).startswith("detail::"):
            yield f"detail::{name}"


def base_ids(element: Element) -> set[str]:
    return {base.attrib["refid"] for base in element.findall("basecompoundref[@refid]")}


def supporting_types(exports: list[Element], hidden: list[Element], compounds: Compounds) -> list[Element]:
    """Returns those of `hidden` that the exports name, and those that they name in turn.

    A base class is part of the export that it gives members to. Any other hidden class leads on only to concepts and
    to its bases, since its members would draw in the whole implementation.
    """
    found: list[Element] = []
    unread = list(exports)
    bases_of_exports = {base for export in exports for base in base_ids(export)}
    while unread:
        user = unread.pop(0)
        names = set(names_used_by(user, compounds))
        named = [one for one in hidden if qualified_name(one) in names and one not in found]
        if user.get("id") in bases_of_exports:
            bases_of_exports |= base_ids(user)
        elif user in found and user.get("kind") in CLASSES:
            named = [one for one in named if one.get("kind") == "concept" or one.get("id") in base_ids(user)]
        found += named
        unread += named
    return found


def cpp_pages(modules_folder: pathlib.Path) -> list[Page]:
    """Returns a page for each module with a public export of its own."""
    folders = [path for path in sorted(modules_folder.iterdir()) if path.is_dir() and path.name not in PRIVATE_FOLDERS]
    compounds = read_compounds(folders)
    exports = {
        text_of(compound, "compoundname"): public_exports(compound, compounds)
        for compound in compounds.values()
        if compound.get("kind") == "module"
    }
    public_names = {qualified_name(export) for of_module in exports.values() for export in of_module}
    hidden = [
        member
        for member in namespace_members(compounds)
        if member.get("kind") in (*CLASSES, "concept") and qualified_name(member) not in public_names
    ]
    return [
        Page(
            file_name=f"{module.removeprefix('weft.')}.md",
            title=module,
            language="cpp",
            exports=[declaration_of(export, compounds) for export in exports[module]],
            supporting=[declaration_of(one, compounds) for one in supporting_types(exports[module], hidden, compounds)],
        )
        for module in sorted(exports)
        if exports[module]
    ]
