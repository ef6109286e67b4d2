"""What type checkers read is what C++ defines."""

import ast
import dataclasses
import pathlib
import runpy
import typing

import pytest
import weft
from weft import _native, _timer

PACKAGE = pathlib.Path(weft.__file__).parent
DEFAULTS = _native.option_defaults()


def keywords_in_stub(*path):
    node = ast.parse((PACKAGE / "_native.pyi").read_text())
    for name in path:
        node = next(member for member in node.body if getattr(member, "name", None) == name)
    pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    return {argument.arg: ast.literal_eval(default) for argument, default in pairs}


def test_the_stubs_of_the_references_are_fresh():
    tool = runpy.run_path(str(pathlib.Path(__file__).parents[2] / "tools/reference_stubs.py"))
    assert ast.dump(ast.parse((PACKAGE / "_references.pyi").read_text())) == ast.dump(ast.parse(tool["stubs"]()))


@pytest.mark.parametrize("name", [name for name in DEFAULTS if hasattr(weft, name)])
def test_a_dataclass_has_the_fields_and_defaults_of_its_struct(name):
    fields = {field.name: field.default for field in dataclasses.fields(getattr(weft, name))}
    assert fields.keys() - {"scale"} == DEFAULTS[name].keys()  # in C++, the scale's type is a template parameter
    for field, default in DEFAULTS[name].items():
        assert fields[field] in (default, dataclasses.MISSING), field


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ("QuantOptions", ["quantize"]),
        ("QuantOptions", ["quantized_view"]),
        ("TopKOptions", ["compare_top_k"]),
        ("GuardOptions", ["GuardedTensor", "__init__"]),
        ("ShapeOptions", ["awkward_shapes"]),
    ],
)
def test_a_stub_has_the_keywords_and_defaults_of_its_struct(options, path):
    assert keywords_in_stub(*path) == {name: default for name, default in DEFAULTS[options].items() if name != "tile"}


def test_the_timer_and_the_transform_have_the_keywords_of_their_structs():
    steps = {"set_up", "inputs", "refresh", "check"}
    assert _timer.TimerOptions.__annotations__.keys() - steps == DEFAULTS["TimerOptions"].keys() - {"graph"}
    assert weft.reference_transform.__kwdefaults__.keys() == DEFAULTS["TransformOptions"].keys()


def test_each_literal_names_the_enumerators():
    types = [field.type for options in (weft.NumberFormat, weft.QuantFormat) for field in dataclasses.fields(options)]
    literals = [one for one in types if typing.get_origin(one) is typing.Literal]
    assert literals == [eval(text, vars(typing)) for text in _native.enumerations()]
