/// weft's matchers, generators and test runner for Catch2.
export module weft.catch2;
export import weft;
export import :generators;
export import :matchers;
export import :runner;
