"""The references, which the extension defines. `_references.pyi` has their signatures."""

from weft._native import references

__all__ = [name for name in vars(references) if name.startswith("reference_")]
globals().update({name: getattr(references, name) for name in __all__})
