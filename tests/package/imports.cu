// No vendor's compiler can build this.
import weft.runtime;
