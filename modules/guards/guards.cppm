/// Red zones and poison, which show what a kernel touched that it should not have.
export module weft.guards;
export import weft.algorithm;
export import :find_elements;
export import :guard_resource;
export import :guarded;
export import :guarded_memory;
export import :poison;
