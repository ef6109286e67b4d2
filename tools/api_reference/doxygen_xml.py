"""Runs Doxygen on the module interfaces, and gives access to its XML."""

import pathlib
import shutil
import subprocess
import sys
import tempfile
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

# Doxygen's word for a module, a namespace, a class or a concept is "compound". These are keyed by their ids.
type Compounds = dict[str, Element]


def read_compounds(folders: list[pathlib.Path]) -> Compounds:
    if not shutil.which("doxygen"):
        sys.exit("doxygen is not on PATH. Run this with `cmake/workflow exec`.")
    with tempfile.TemporaryDirectory() as output:
        settings = [
            pathlib.Path(__file__).with_name("Doxyfile").read_text("utf-8"),
            "INPUT = " + " ".join(f'"{folder}"' for folder in folders),
            f'OUTPUT_DIRECTORY = "{output}"',
        ]
        # It shortens paths below its working folder. None is below this one, so every location is absolute.
        subprocess.run(["doxygen", "-"], input="\n".join(settings) + "\n", encoding="utf-8", cwd=output, check=True)
        documents = [ElementTree.parse(path) for path in sorted(pathlib.Path(output).glob("xml/*.xml"))]
    return {compound.attrib["id"]: compound for document in documents for compound in document.iter("compounddef")}


def text_of(element: Element, path: str = ".") -> str:
    """Returns the text of the child at `path` without its markup, or nothing if there is no such child."""
    child = element.find(path)
    return "" if child is None else "".join(child.itertext()).strip()


def qualified_name(element: Element) -> str:
    """Returns the name from `weft` down. A specialisation has the name of its template."""
    name = text_of(element, "compoundname").partition("<")[0] or text_of(element, "qualifiedname")
    return name.removeprefix("weft::")


def place_of(element: Element) -> tuple[str, int]:
    """Returns the file and the line."""
    location = element.findall("location")[0]
    return location.attrib["file"], int(location.attrib["line"])


def source_from(element: Element) -> str:
    """Returns its file, from its line on."""
    file, line = place_of(element)
    return "\n".join(pathlib.Path(file).read_text("utf-8").split("\n")[line - 1 :])


def children_of(compound: Element, compounds: Compounds) -> list[Element]:
    """Returns the public declarations of a class or a namespace, or the exports of a module, in the source's order."""
    inner = [*compound.findall("innerclass"), *compound.findall("innerconcept")]
    children = [
        *(compounds[one.attrib["refid"]] for one in inner if one.get("prot", "public") == "public"),
        *compound.findall("sectiondef/memberdef[@prot='public']"),
    ]
    return sorted(children, key=place_of)
