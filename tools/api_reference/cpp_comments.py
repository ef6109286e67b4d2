"""Turns Doxygen's description of a declaration back into a doc comment."""

import re
import textwrap
from xml.etree.ElementTree import Element

from doxygen_xml import qualified_name, text_of

CHARACTERS = {"ndash": "--", "mdash": "---", "linebreak": "\n", "sp": " "}
MARKS = {"computeroutput": "`", "emphasis": "*", "bold": "**"}
BLOCKS = {"itemizedlist", "orderedlist", "programlisting", "verbatim"}
PLAIN = {"para", "ref", "ulink", "highlight"}


def markdown_of(element: Element) -> str:
    """Returns one line for each paragraph, item of a list or line of code."""
    if element.tag in CHARACTERS:
        return CHARACTERS[element.tag]
    text = (element.text or "") + "".join(markdown_of(child) + (child.tail or "") for child in element)
    if element.tag in MARKS:
        return MARKS[element.tag] + text + MARKS[element.tag]
    if element.tag in BLOCKS:
        return "\n" + "".join(f"{line}\n" for line in text.splitlines() if line.strip())
    if element.tag == "listitem":
        return f"- {text.strip()}\n"
    if element.tag == "codeline":
        return f"    {text}\n"
    if element.tag not in PLAIN:
        raise ValueError(f"Doxygen reads part of it as <{element.tag}>. Put code in backticks, and use no commands")
    return text


def paragraphs_of(declaration: Element) -> list[str]:
    paragraphs = [*declaration.findall("briefdescription/para"), *declaration.findall("detaileddescription/para")]
    try:
        texts = [markdown_of(paragraph).strip() for paragraph in paragraphs]
    except ValueError as error:
        name = qualified_name(declaration) or text_of(declaration, "name")
        raise SystemExit(f"the doc comment of {name} cannot be shown: {error}") from error
    return [re.sub(r"(?<=[,;:])\.$", "", text) for text in texts]  # Doxygen ends every one-line comment with a stop


def comment_lines(declaration: Element, width: int) -> list[str]:
    """Returns nothing if it has no doc comment."""
    return [
        f"/// {part}".rstrip()
        for line in "\n\n".join(paragraphs_of(declaration)).splitlines()
        for part in textwrap.wrap(line, width - len("/// "), break_long_words=False, break_on_hyphens=False) or [""]
    ]
