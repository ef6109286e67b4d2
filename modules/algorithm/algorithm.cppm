/// Loops over tensors, on the `Gpu` or the `Cpu`. Each takes a stream or `Cpu{}` as an optional first argument.
export module weft.algorithm;
export import weft.tensor;
export import :copy;
export import :cpu_fill;
export import :digits;
export import :distributions;
export import :executor;
export import :fill;
export import :foreach;
export import :loop;
export import :portable_math;
export import :random;
export import :reduce;
export import :reduce_kernels;
export import :transform;
export import :traversal;
export import :walk;
