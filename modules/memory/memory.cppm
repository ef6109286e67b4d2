/// Memory resources, pools, adaptors, allocators and buffers.
export module weft.memory;
export import weft.runtime;
export import :adaptors;
export import :allocator;
export import :base_resources;
export import :buffer;
export import :concepts;
export import :defaults;
export import :hooks;
export import :misuse;
export import :pool;
export import :resource_ref;
export import :static_pool;
