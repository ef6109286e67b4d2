/// Errors, checks and integer arithmetic that the other modules share.
export module weft.core;
export import :arithmetic;
export import :check;
export import :error;
export import :expected;
export import :fast_divisor;
export import :inline_vector;
export import :text;
export import :version;
