/// Tensors, views of them, and ranges over both.
export module weft.tensor;
export import weft.layout;
export import weft.memory;
export import weft.numeric;
export import :dynamic_view;
export import :nested_view;
export import :owner;
export import :owner_base;
export import :ranges;
export import :view;
