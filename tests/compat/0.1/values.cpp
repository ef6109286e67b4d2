#include <catch2/catch_test_macros.hpp>

#include <complex>
#include <cstdint>
#include <format>
#include <limits>
#include <sstream>
#include <string>
import weft.core;
import weft.layout;
import weft.numeric;

using namespace weft;

namespace {
struct Bits16 {
  std::uint16_t bits;
};
constexpr NestedLayout blocks{{{2, 2}, 4}, {{8, 1}, 2}};
} // namespace

template <>
struct weft::ElementTraits<Bits16> : weft::SameBits<Bits16, weft::Half> {};

TEST_CASE("0.1: core") {
  static_assert(version >= Version{.major = 0, .minor = 1, .patch = 0});
  static_assert(checked_add(1, 2) == 3 && checked_multiply(2, 3) == 6 && checked_cast<Index>(7U) == 7);
  static_assert(ceil_div(7, 2) == 4 && round_up(7, 4) == 8);
  constexpr FastDivisor<std::uint32_t> three{3};
  static_assert(7 / three == 2 && 7 % three == 1 && three.divisor() == 3);

  const Expected<void> refused = try_call([] { check(false, "{} is bad", 1); });
  CHECK((!refused && !refused.has_value() && refused.status().message() == "1 is bad"));
  CHECK((Expected<int>{2}.value() == 2 && Status{}.ok()));
  for (const ErrorCode code :
       {ErrorCode::invalid_argument, ErrorCode::overflow, ErrorCode::out_of_memory, ErrorCode::no_device,
        ErrorCode::runtime, ErrorCode::kernel_fault, ErrorCode::exception, ErrorCode::file, ErrorCode::check_failed}) {
    ErrorCode caught = ErrorCode::success;
    try {
      Expected<int>::failed(Status{code, "why"}).status().throw_if_failed();
    } catch (const Error& error) {
      CHECK(error.status().message() == error.what());
      caught = error.code();
    }
    CHECK(caught == code);
  }
}

TEST_CASE("0.1: numeric") {
  static_assert(Element<Bits16> && Number<Bits16> && FloatNumber<Bits16> && data_type_of<Bits16> == DataType::float16);
  static_assert(IntegerNumber<bool> && RealNumber<BFloat16> && ComplexNumber<std::complex<float>>);
  static_assert(Float8E4M3{1e9, Overflow::saturate} == 448 && Float8E5M2{2, Overflow::to_special} == 2);
  static_assert(std::numeric_limits<Float8E4M3Fnuz>::max() == 240 && Float8E5M2Fnuz{4} == 4);
  static_assert(convert<int>(Half{2.5F}) == 2 && ulp_distance(Half{1024}, Half{1026}) == 2);
  static_assert(philox4x32({}, {})[0] == 0x6627'e8d5);
  CHECK(std::format("{}", Half{0.5F}) == "0.5");

  using enum DataType;
  std::string names;
  for (const DataType type :
       {boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16, float32, float64,
        complex64, complex128, float8_e4m3, float8_e5m2, float8_e4m3_fnuz, float8_e5m2_fnuz})
    names += to_string(type) + ":" + std::to_string(size_of(type)) + " ";
  CHECK(names == "bool:1 int8:1 int16:2 int32:4 int64:8 uint8:1 uint16:2 uint32:4 uint64:8 float16:2 bfloat16:2 "
                 "float32:4 float64:8 complex64:8 complex128:16 float8_e4m3fn:1 float8_e5m2:1 float8_e4m3fnuz:1 "
                 "float8_e5m2fnuz:1 ");
}

TEST_CASE("0.1: flat layouts") {
  constexpr Extent shape{4, 6};
  constexpr Layout flat{shape};
  static_assert(Strided<Layout<2>> && LayoutMaker<PackedRightLayout, 2> && Layout<2>::rank == 2);
  static_assert(flat == Layout{shape, Strides{6, 1}, 0} && flat.offset() == 0 && flat.lowest_offset() == 0);
  static_assert(flat.numel() == numel(shape) && flat.element_space_size() == 24 && flat({1, 2}) == 8);
  static_assert(calculate_offset(NdIter{shape}(8), flat.strides()) == 8 && NdIter{shape}.size() == 24);
  static_assert(PackedLeftLayout{}(shape) == Strides{1, 4} && PaddedRowsLayout{.row_multiple = 8}(shape)[0] == 8);
  static_assert(OrderedLayout<2>{.order = {1, 0}, .row_multiple = 8}(shape) ==
                NamedLayout{.axes = "HW", .stored_as = "WH", .row_multiple = 8}(shape));

  static_assert(permute(flat, {1, 0}) == transpose(flat) && transpose(flat, 0, 1) == transpose(flat));
  static_assert(slice(flat, 1, {}, {}, -1) == flip(flat, 1) && squeeze(unsqueeze(flat, 0), 0) == flat);
  static_assert(select(flat, 0, 1) == flat.as_strided(Extent{6}, Strides{1}, 6));
  static_assert(diagonal(flat, 0, 0, 1).strides() == Strides{7} && reshape(flat, Extent{24}).strides() == Strides{1});
  static_assert(sliding_windows(flat, 1, 2, 2).shape() == Extent{4, 3, 2} && tiled(flat, {2, 3}).numel() == 24);
  static_assert(coalesce(flat).shape() == Extent{1, 24} && coalesce(flat, flat)[1] == coalesce(flat));
  static_assert(is_packed(flat) && is_contiguous(flat) && !is_injective(broadcast_to(flat, Extent{2, 4, 6})));
  static_assert(overlaps(flat, flat) && index_at(flat, 8) == Extent{1, 2});

  const auto [rows, columns] = shape;
  std::ostringstream text;
  text << shape << std::format(" {} ", flat.strides()) << to_string(flat) << ' ' << rows * columns;
  CHECK(text.str() == "(4,6) (6,1) (4,6):(6,1) 24");
}

TEST_CASE("0.1: nested layouts") {
  const NestedLayout flat = Layout{Extent{4, 4}};
  CHECK((blocks.rank() == 2 && blocks.shape<2>() == Extent{4, 4} && blocks.numel() == 16));
  CHECK((blocks.lowest_offset() == 0 && blocks.element_space_size() == 16));
  CHECK(nest(blocks.mode(0), blocks.mode(1)) == blocks);
  CHECK((StaticLayout<blocks>{}(5) == blocks(5) && StaticLayout<blocks>{}(Extent{1, 1}) == blocks(Extent{1, 1})));
  CHECK(coalesce(compose(blocks, right_inverse(blocks))) == NestedLayout{16, 1});
  CHECK(left_inverse(blocks)(blocks(5)) == 5);
  CHECK(to_string(complement(NestedLayout{4, 1}, 16)) == "4:4");
  CHECK(to_string(logical_divide(flat, NestedLayout{2, 1})) == "(8,2):(2,1)");
  CHECK(to_string(logical_divide(flat, Tiler{Extent{2, 2}})) == "((2,2),(2,2)):((8,4),(2,1))");
  CHECK(to_string(zipped_divide(flat, Extent{2, 2})) == "((2,2),(2,2)):((8,2),(4,1))");
  CHECK(to_string(tiled_divide(flat, Tiler{Tiler{Extent{2, 2}}.tiles()})) == "(2,2,(2,2)):(8,2,(4,1))");
  CHECK(to_string(logical_product(flat, flat)) == "((4,4),(4,4)):((64,16),(4,1))");
  CHECK(blocked_product(flat, flat).mode(1) == NestedLayout{{4, 4}, {16, 1}});
  CHECK(raked_product(flat, flat).mode(1) == NestedLayout{{4, 4}, {1, 16}});

  const SwizzledLayout swizzled{.layout = flat, .swizzle = Swizzle{2, 0, 2}};
  CHECK((swizzled(Extent{1, 0}) == 5 && swizzled.swizzle(5) == 4 && swizzled.swizzle.block_size() == 4));
}
