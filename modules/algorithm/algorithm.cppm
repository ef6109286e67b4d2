/// Loops over tensors, on the `Gpu` or the `Cpu`. Each takes a stream or `Cpu{}` as an optional first argument.
export module weft.algorithm;
import weft.kernel;
export import weft.tensor;
export import :copy;
export import :cpu_fill;
export import :distributions;
export import :elementwise;
export import :fill;
export import :foreach;
export import :gpu_fill;
export import :index_walk;
export import :random;
export import :random_filler;
export import :reduce;
export import :reduce_kernels;
export import :reduce_plan;
export import :reduce_reader;
export import :reduce_rows;
export import :reductions;
export import :samplers;
export import :transform;

export namespace weft {
using weft::Executor; // NOLINT(misc-unused-using-decls): the one name of weft.kernel that users need
}
