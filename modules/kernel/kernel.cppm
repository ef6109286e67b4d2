/// What weft's own kernels are written with. Private: weft's modules import it and never export it.
export module weft.kernel;
export import :any_element;
export import :block_reduce;
export import :cpu_paths;
export import :digits;
export import :each_number;
export import :executor;
export import :finite_math;
export import :fused_vectors;
export import :loop;
export import :narrow_packets;
export import :packet;
export import :packet_kernel;
export import :packet_map;
export import :portable_math;
export import :primitives;
export import :tuning;
