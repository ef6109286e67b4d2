"""What a page holds in either language, and its Markdown."""

import dataclasses

COMMAND = "python3 tools/api_reference"
ORIGIN = f"`{COMMAND}` makes this page from the doc comments."
SUPPORTING = "This name is not public. It is shown because a declaration on this page names it."


@dataclasses.dataclass
class Declaration:
    """Those of one name, such as overloads, share a section and need only one doc comment among them."""

    name: str
    text: str
    is_documented: bool
    needs_comment: bool = True


@dataclasses.dataclass
class Page:
    file_name: str
    title: str
    language: str
    exports: list[Declaration]
    supporting: list[Declaration]  # not exported, but needed to read the exports

    def undocumented_names(self) -> set[str]:
        declarations = [*self.exports, *self.supporting]
        documented = {one.name for one in declarations if one.is_documented}
        return {one.name for one in declarations if one.needs_comment} - documented

    def markdown(self) -> str:
        parts = [f"# {self.title}", ORIGIN]
        for declarations, remarks in [(self.exports, []), (self.supporting, [SUPPORTING])]:
            for name in sorted({one.name for one in declarations}, key=lambda name: (name.lower(), name)):
                code = "\n\n".join(one.text for one in declarations if one.name == name)
                parts += [f"## `{name}`", *remarks, f"```{self.language}\n{code}\n```"]
        return "\n\n".join(parts) + "\n"


def files_of(pages: list[Page]) -> dict[str, str]:
    """Returns the text of each file of docs/api, by its name."""
    links = "".join(f"- [{page.title}]({page.file_name})\n" for page in pages)
    index = f"# Every export\n\n{ORIGIN} `import weft;` gives all the modules but `weft.catch2`.\n\n{links}"
    return {"README.md": index} | {page.file_name: page.markdown() for page in pages}
