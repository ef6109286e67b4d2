/// Times a kernel, checks that it is what it seems, and sets the time beside a ceiling.
export module weft.timer;
export import weft.algorithm;
export import :measure;
export import :timing;
export import :timing_table;
