"""Spells a declaration of Doxygen's XML as C++, without bodies and without what is not public."""

import re
import textwrap
from xml.etree.ElementTree import Element

from cpp_comments import comment_lines
from doxygen_xml import Compounds, children_of, source_from, text_of

WIDTH = 120
CLASSES = ("class", "struct", "union")

# Doxygen writes `const Span< T > &values={}`, where the sources have `const Span<T>& values = {}`.
SPACING = [
    (r"\s+", " "),
    (r"(?<=\w)< ", "<"),
    (r" >(?!=)", ">"),
    (r"(?<=[\w>]) ([&*]+)(\.\.\.)? ?", r"\1\2 "),
    (r"(?<=[&*.]) (?=[,)>(]|$)", ""),
    (r"(?<![=!<]) ?=(?!=) ?", " = "),
]


def respaced(code: str) -> str:
    """Applies SPACING outside string literals."""
    pieces = re.split(r'("(?:\\.|[^"\\])*")', code)
    for pattern, replacement in SPACING:
        pieces[::2] = [re.sub(pattern, replacement, piece) for piece in pieces[::2]]
    return "".join(pieces).strip()


def wrapped(code: str, width: int) -> list[str]:
    """Breaks a long constraint between its terms, and any other long line after commas."""
    if len(code) <= width or "//" in code:
        return [code]
    is_constraint = code.startswith((" ", "concept "))
    first, *others = re.split(r"(?<=\|\||&&|>;) " if is_constraint else r"(?<=,) ", code)
    lines = [first]
    for piece in others:
        if len(f"{lines[-1]} {piece}") <= width:
            lines[-1] += f" {piece}"
        else:
            lines.append(f"    {piece}")
    return lines


def template_head(element: Element) -> list[str]:
    parameters = element.find("templateparamlist")
    if parameters is None:
        return []
    spellings = [
        f"{text_of(parameter, 'type')} {text_of(parameter, 'declname')}".rstrip()
        + (f" = {default}" if (default := text_of(parameter, "defval")) else "")
        for parameter in parameters
    ]
    return [f"template <{', '.join(map(respaced, spellings))}>"]


def constraint(element: Element) -> list[str]:
    clause = text_of(element, "requiresclause")
    return f"  requires {clause}".split("\n") if clause else []


def specifiers(member: Element) -> list[str]:
    words = ["[[nodiscard]]"] * (member.get("nodiscard") == "yes")
    words += ["friend"] * (member.get("kind") == "friend")
    words += ["virtual"] * (member.get("virt", "non-virtual") != "non-virtual" and not is_override(member))
    words += [word for word in ("static", "constexpr", "consteval", "explicit") if member.get(word) == "yes"]
    return words


def is_override(member: Element) -> bool:
    return "override" in text_of(member, "argsstring").rpartition(")")[2]


def declarator(member: Element) -> str:
    leading = specifiers(member)  # Doxygen repeats some of them in the type
    words = [*leading, *(word for word in respaced(text_of(member, "type")).split() if word not in leading)]
    name = text_of(member, "name")
    is_conversion = name.startswith("operator ")
    return " ".join([*words, respaced(name) if is_conversion else name]) + respaced(text_of(member, "argsstring"))


def function_lines(member: Element) -> list[str]:
    # Doxygen does not say where a constraint stood. Without a template head, it can only have trailed.
    head = template_head(member)
    lines = [*head, *constraint(member), declarator(member)] if head else [declarator(member), *constraint(member)]
    return [*lines[:-1], f"{lines[-1]};"]


def variable_lines(member: Element) -> list[str]:
    value = " ".join(text_of(member, "initializer").split())
    if value.startswith("= ["):  # a lambda is a body
        value = ""
    separator = " " if value.startswith("=") else ""
    return [*template_head(member), *constraint(member), f"{declarator(member)}{separator}{value};"]


def alias_lines(member: Element) -> list[str]:
    target = respaced(text_of(member, "type") + text_of(member, "argsstring"))
    return [*template_head(member), *constraint(member), f"using {text_of(member, 'name')} = {target};"]


def concept_lines(concept: Element) -> list[str]:
    name = text_of(concept, "compoundname").rpartition("::")[2]
    first, *others = text_of(concept, "initializer").partition(f"{name} =")[2].strip().split("\n")
    lines = [f"concept {name} = {first}", *others]
    return [*template_head(concept), *lines[:-1], f"{lines[-1]};"]


def enumeration_lines(member: Element) -> list[str]:
    """Quotes the source, in which the values have their comments beside them."""
    location = member.findall("location")[0]
    count = int(location.attrib["bodyend"]) - int(location.attrib["line"]) + 1
    return textwrap.dedent("\n".join(source_from(member).split("\n")[:count])).split("\n")


def class_lines(compound: Element, compounds: Compounds, width: int) -> list[str]:
    # The head is quoted, since Doxygen drops its attributes, and puts defaults in place of the arguments of a base.
    head = " ".join(source_from(compound).partition("{")[0].split())
    members = [
        f"  {line}"
        for member in children_of(compound, compounds)
        if member.get("kind") != "friend" or text_of(member, "argsstring")  # a friend class is no interface
        for line in declaration_lines(member, compounds, width - 2)
    ]
    label = ["public:"] * (compound.get("kind") == "class")
    body = [f"{head} {{", *label, *members, "};"] if members else [f"{head} {{}};"]
    return [*template_head(compound), *constraint(compound), *body]


def declaration_lines(element: Element, compounds: Compounds, width: int = WIDTH) -> list[str]:
    """Returns the doc comment and the declaration."""
    match kind := element.get("kind"):
        case "function" | "friend":
            lines = function_lines(element)
        case "variable":
            lines = variable_lines(element)
        case "typedef":
            lines = alias_lines(element)
        case "concept":
            lines = concept_lines(element)
        case "enum":
            lines = enumeration_lines(element)
        case _ if kind in CLASSES:
            lines = class_lines(element, compounds, width)
        case _:
            raise ValueError(f"{element.get('id')} is a {kind}, which has no spelling here")
    return [*comment_lines(element, width), *(part for line in lines for part in wrapped(line, width))]
