/// What a kernel test needs beyond tensors, free of any test framework.
export module weft.testing;
export import weft.io;
export import :attention;
export import :awkward;
export import :cases;
export import :compare;

export import :comparison;
export import :convolution;
export import :gemm;
export import :guarded;
export import :index_keys;
export import :launch_on;
export import :locate_errors;
export import :measure_errors;
export import :normalisation;
export import :pair_reader;
export import :reference;
export import :thread_pool;
export import :timer;
export import :tolerance;
