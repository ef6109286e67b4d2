/// Narrow floats, the concepts of an element, ULP distance and Philox. All of it gives the same bits everywhere.
export module weft.numeric;
export import weft.core;
export import :data_type;
export import :element;
export import :philox;
export import :small_float;
export import :ulp;
