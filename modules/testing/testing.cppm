/// What a kernel test needs beyond tensors, free of any test framework.
export module weft.testing;
export import weft.algorithm;
export import :timer;
