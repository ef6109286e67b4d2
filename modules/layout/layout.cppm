/// Shapes, strides and the algebra over them. Everything is constexpr and usable in kernels.
export module weft.layout;
export import weft.core;
export import :algebra;
export import :coalesce;
export import :extent;
export import :flat;
export import :makers;
export import :nd_iter;
export import :nested;
export import :position_iterator;
export import :queries;
export import :rearrange;
export import :shard;
export import :static_layout;
export import :subset_sum;
export import :swizzle;
