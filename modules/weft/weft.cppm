/// All of weft but its bindings to Catch2.
export module weft;
export import weft.algorithm;
export import weft.core;
export import weft.io;
export import weft.layout;
export import weft.memory;
export import weft.numeric;
export import weft.quantize;
export import weft.runtime;
export import weft.tensor;
export import weft.testing;
