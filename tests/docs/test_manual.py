"""Each snippet of the manual is part of a compiled example, and each of its links leads to a file."""

import pathlib
import re

root = pathlib.Path(__file__).resolve().parents[2]
sources = [
    *root.glob("examples/**/*.[ch]pp"),
    *root.glob("examples/*.cu"),
    *root.glob("examples/python/*.py"),
    root / "examples/project/CMakeLists.txt",
    root / "tests/package/CMakeLists.txt",
]
compiled = [source.read_text().split() for source in sources]

snippets = 0
for page in [root / "README.md", *root.glob("docs/*.md"), *root.glob("docs/guides/*.md")]:
    text = page.read_text()
    for snippet in re.findall(r"```(?:cpp|cmake|python)\n(.*?)```", text, re.DOTALL):
        snippets += 1
        assert any(" ".join(snippet.split()) in " ".join(words) for words in compiled), (page.name, snippet)
    for target in re.findall(r"\]\(([^)#]+)", re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)):
        assert (page.parent / target).exists(), (page.name, target)
assert snippets > 0
