/// Choosing, naming and varying test cases, and running one on many threads, streams and devices.
export module weft.cases;
export import weft.algorithm;
export import :awkward;
export import :launch_on;
export import :selection;
export import :thread_pool;
