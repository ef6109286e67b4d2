// Brings every interface of weft before clang-tidy. See tools/lint.
import weft;
import weft.catch2;
import weft.kernel;
import weft.prelude.ranges;
import weft.prelude.standard;
