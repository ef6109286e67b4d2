/// Printing, pictures, and exchange with other libraries.
export module weft.io;
export import weft.quantize;
export import :dlpack;
export import :mdspan;
export import :npy;
export import :npy_header;
export import :pictures;
export import :print;
export import :safetensors;
