/// What a kernel test needs beyond tensors, free of any test framework.
export module weft.testing;
export import weft.cases;
export import weft.compare;
export import weft.guards;
export import weft.reference;
export import weft.timer;
