/// Devices, streams, events, memory and kernel launch. The only module that calls HIP.
export module weft.runtime;
export import weft.core;
export import :array;
export import :copy;
export import :device;
export import :launch;
export import :primitives;
export import :raw_memory;
export import :spaces;
export import :span;
export import :stream;
export import :stream_point;
export import :workers;
