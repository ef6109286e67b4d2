/// Devices, streams, events, memory and kernel launch. The only module that calls HIP.
export module weft.runtime;
export import weft.core;
export import :access;
export import :array;
export import :atomic;
export import :block;
export import :copy;
export import :device;
export import :launch;
export import :raw_memory;
export import :spaces;
export import :span;
export import :stream;
export import :stream_point;
export import :task_queue;
export import :vectors;
export import :workers;
