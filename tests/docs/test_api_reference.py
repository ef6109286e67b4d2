"""The generator of docs/api on a sample project: what its pages show, and what makes its check fail."""

import contextlib
import pathlib
import subprocess
import sys
import tempfile

GENERATOR = pathlib.Path(__file__).resolve().parents[2] / "tools/api_reference"

PARTITION = """export module weft.shapes:box;

namespace weft {
/// A number with a sign.
template <class T>
concept Signed = T(-1) < T(0);

/// What a side is measured in.
template <class T>
concept Length = Signed<T> && requires(T side) { side * side; };

struct Secret {};

/// Where a box lies.
struct Place {
  Secret secret;
};

int unexported();
} // namespace weft

export namespace weft {
namespace detail {
/// Gives a shape its name.
template <class Self>
struct Named {
  const char* name() const { return "in a body"; }
};

int shared_between_modules();
} // namespace detail

/// A square of `Box<T>::side`.
template <Length T = int>
class [[nodiscard]] Box : public detail::Named<Box<T>> {
public:
  WEFT_INLINE constexpr explicit Box(T side) : side_{side} {}
  Place place = {}; ///< Its corner,
  int turns = 0;    ///< and its angle.
  friend bool operator==(const Box&, const Box&) = default;

private:
  Secret side_;
};

template <class T>
Box(const T&) -> Box<T>;

/// The box of side one.
template <class T>
inline constexpr Box<T> unit_box{1};

/// Returns the area.
template <class Secret>
  requires(sizeof(Secret) > 1)
[[nodiscard]] WEFT_INLINE Secret area(const Box<Secret>& box, const char* unit = "a=b") {
  return unexported();
}
} // namespace weft
"""

BOX = """/// A square of `Box<T>::side`.
template <Length T = int>
class [[nodiscard]] Box : public detail::Named<Box<T>> {
public:
  constexpr explicit Box(T side);
  /// Its corner,
  Place place = {};
  /// and its angle.
  int turns = 0;
  friend bool operator==(const Box&, const Box&) = default;
};

template <class T>
Box(const T&) -> Box<T>;
"""

AREA = """/// Returns the area.
template <class Secret>
  requires (sizeof(Secret) > 1)
[[nodiscard]] Secret area(const Box<Secret>& box, const char* unit = "a=b");
"""

SAMPLE = {
    "modules/shapes/shapes.cppm": "export module weft.shapes;\nexport import :box;\n",
    "modules/shapes/parts/box.cppm": PARTITION,
    "modules/all/all.cppm": "export module weft.all;\nexport import weft.shapes;\n",
    "modules/prelude/prelude.cppm": "export module weft.prelude;\nexport namespace weft {\nint private_module();\n}\n",
    "python/weft/__init__.py": 'from weft._references import *\n__all__ = ["unit"]\n__all__ += ["area"]\n',
    "python/weft/_native.pyi": "def area(*arguments: object) -> int: ...\ndef unlisted() -> None: ...\n",
    "python/weft/_references.pyi": 'def reference_area() -> int:\n    """Returns the exact area."""\n',
    "python/weft/_shapes.py": '''
class _Box:
    side: int
    _cache: int

unit = _Box(1)
"""The box of side one."""

def area(box: _Box) -> int:
    """Returns the area."""
    return box.side**2
''',
}


def headings(page):
    return [line.strip("#` ") for line in page.splitlines() if line.startswith("## ")]


with tempfile.TemporaryDirectory(prefix="a project ") as folder:
    root = pathlib.Path(folder)
    api = root / "docs/api"
    for name, text in SAMPLE.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)

    def expect(faults, *options):
        command = [sys.executable, GENERATOR, "--root", root, *options]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        lines = (run.stdout + run.stderr).splitlines()
        assert run.returncode == bool(faults) and len(lines) == len(faults), run
        assert all(fault in line for fault, line in zip(faults, lines, strict=True)), run

    @contextlib.contextmanager
    def edited(name, old, new):
        assert old in SAMPLE[name]
        (root / name).write_text(SAMPLE[name].replace(old, new))
        yield
        (root / name).write_text(SAMPLE[name])

    expect(["README.md is stale", "python.md is stale", "shapes.md is stale"], "--check")
    assert not api.exists()
    expect([])
    expect([], "--check")

    page = (api / "shapes.md").read_text()
    assert headings(page) == ["area", "Box", "unit_box", "detail::Named", "Length", "Place", "Signed"], page
    assert BOX in page and AREA in page and "constexpr Box<T> unit_box{1};" in page, page
    assert "concept Length = Signed<T> && requires(T side) { side * side; };" in page, page
    assert "  const char* name() const;" in page, page

    page = (api / "python.md").read_text()
    assert headings(page) == ["area", "reference_area", "unit", "_Box"], page
    assert 'unit = _Box(...)\n"""The box of side one."""' in page and "def area(box: _Box) -> int:" in page, page
    assert not any(text in page for text in ["*arguments", "_cache", "side ** 2"]), page

    box = "modules/shapes/parts/box.cppm"
    for file, comment, name, page in [
        (box, "/// Returns the area.", "area", "shapes.md"),
        (box, "/// A square of `Box<T>::side`.", "Box", "shapes.md"),
        (box, "/// A number with a sign.", "Signed", "shapes.md"),
        (box, "/// Where a box lies.", "Place", "shapes.md"),
        ("python/weft/_shapes.py", '"""The box of side one."""', "unit", "python.md"),
        ("python/weft/_shapes.py", '"""Returns the area."""', "area", "python.md"),
    ]:
        with edited(file, comment, ""):
            expect([f"{name} has no doc comment", f"{page} is stale"], "--check")

    with edited(box, "Returns the area.", "Returns the <sup>area</sup>."):
        expect(["the doc comment of area cannot be shown"], "--check")
    with edited("python/weft/__init__.py", '"unit"', '"misspelt"'):
        expect(["__all__ has misspelt"], "--check")
    with edited(box, "T side)", "T length)"):
        expect(["shapes.md is stale"], "--check")

    (api / "removed.md").write_text("# weft.removed\n")
    expect(["removed.md is stale"], "--check")
    expect([])
    assert sorted(path.name for path in api.iterdir()) == ["README.md", "python.md", "shapes.md"]
