/// Narrow floats, the concepts of an element and ULP distance. All of it gives the same bits everywhere.
export module weft.numeric;
export import weft.core;
export import :data_type;
export import :element;
export import :number_format;
export import :philox;
export import :power_of_two;
export import :small_float;
export import :small_integer;
export import :ulp;
export import :vendor_types;
