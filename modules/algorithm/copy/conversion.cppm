// Converting copies between weft's own element types. A few common pairs have code of their own. Every other pair
// reads into one of five carrier types and writes from there, so the code grows with the types and not with the pairs.
module weft.algorithm:conversion;
import weft.prelude.standard;
import weft.kernel;
import weft.tensor;

namespace weft {

struct Conversion {
  DataType from;
  DataType to;
};

/// Calls `function(From{}, To{})` if the pair is common enough for code of its own, and returns whether it is.
bool visit_common_conversion(Conversion conversion, const auto& function) {
  const auto visit = [&]<class From, class To>(From from, To to) {
    const bool matches = conversion.from == data_type_of<From> && conversion.to == data_type_of<To>;
    if (matches)
      function(from, to);
    return matches;
  };
  const auto both_ways = [&](auto a, auto b) { return visit(a, b) || visit(b, a); };
  return both_ways(float{}, Half{}) || both_ways(float{}, BFloat16{}) || both_ways(float{}, double{}) ||
         both_ways(Half{}, BFloat16{}) || both_ways(BFloat16{}, Float8E4M3{}) || visit(Float8E4M3{}, float{}) ||
         visit(std::uint8_t{}, float{}) || visit(std::int8_t{}, float{});
}

/// The type through which a `T` is converted. Any conversion from it gives what the one from `T` gives.
template <class T>
using Carrier = std::conditional_t<
    ComplexNumber<T>, std::complex<double>,
    std::conditional_t<FloatNumber<T>, decltype(detail::widen(T{})),
                       std::conditional_t<std::same_as<T, std::uint64_t>, std::uint64_t, std::int64_t>>>;

/// Operand 0 of the loop is the destination, and operand 1 the source.
void convert_on_gpu(const StreamRef& stream, Conversion conversion, const detail::Loop& loop);
void convert_on_cpu(Conversion conversion, const detail::Loop& loop);

} // namespace weft
