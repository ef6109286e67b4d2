/// Packed and block-scaled formats.
export module weft.quantize;
export import weft.algorithm;
export import :block_grid;
export import :dynamic;
export import :format;
export import :packing;
export import :quantized;
