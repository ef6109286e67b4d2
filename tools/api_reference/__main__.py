"""Writes docs/api from the exports of the C++ modules and of the Python package, and from their doc comments.

It fails if a name on a page has no doc comment. With --check it writes nothing, and also fails if a page is stale.
"""

import argparse
import pathlib
import sys
from collections.abc import Iterator

from cpp_pages import cpp_pages
from pages import COMMAND, Page, files_of
from python_page import python_page


def missing_comments(pages: list[Page]) -> list[str]:
    return sorted({f"{name} has no doc comment" for page in pages for name in page.undocumented_names()})


def stale_files(folder: pathlib.Path, files: dict[str, str]) -> Iterator[pathlib.Path]:
    """Finds the pages that are absent, that differ, or that are no longer made."""
    for path in sorted({*folder.glob("*.md"), *(folder / name for name in files)}):
        if not path.exists() or path.read_text("utf-8") != files.get(path.name):
            yield path


def main() -> int:
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing")
    parser.add_argument(
        "--root", type=pathlib.Path, default=pathlib.Path(__file__).resolve().parents[2], help="the project's folder"
    )
    arguments = parser.parse_args()
    root = arguments.root.resolve()

    pages = [*cpp_pages(root / "modules"), python_page(root / "python/weft")]
    faults = missing_comments(pages)
    files = files_of(pages)
    for path in stale_files(root / "docs/api", files):
        if arguments.check:
            faults.append(f"{path.relative_to(root)} is stale: run {COMMAND}")
        elif path.name in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(files[path.name], "utf-8")
        else:
            path.unlink()
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
