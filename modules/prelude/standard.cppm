// The parts of the standard library that weft uses, and a few names of the vendor's runtime and of range-v3.
// A partition that parsed these headers again would make every importer merge the two copies.
// Private: weft's modules import it and never export it. The functions of <cmath> and <cstring> are missing
// because the vendors give them static overloads, which cannot be exported.
module;
#include <weft/hip.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <charconv>
#include <chrono>
#include <compare>
#include <complex>
#include <concepts>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <exception>
#include <filesystem>
#include <format>
#include <fstream>
#include <functional>
#include <future>
#include <initializer_list>
#include <iterator>
#include <latch>
#include <limits>
#include <map>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <new>
#include <numeric>
#include <optional>
#include <ostream>
#include <random>
#include <ranges>
#include <set>
#include <source_location>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include <range/v3/range/concepts.hpp>
export module weft.prelude.standard;

WEFT_KEEP_LAUNCH_SYNTAX;

// NOLINTBEGIN(misc-unused-using-decls): these are for importers, which the check cannot see
#ifndef WEFT_PLATFORM_HOST
using ::hipLaunchKernel; // see kernel_stubs.hpp
#endif

export using ::operator delete, ::operator new;

export namespace std {
// Language support
using std::align_val_t, std::bad_alloc, std::bad_array_new_length, std::byte, std::current_exception, std::exception,
    std::exception_ptr, std::initializer_list, std::int16_t, std::int32_t, std::int64_t, std::int8_t, std::max_align_t,
    std::nothrow, std::nullptr_t, std::numeric_limits, std::partial_ordering, std::ptrdiff_t, std::rethrow_exception,
    std::runtime_error, std::size_t, std::source_location, std::strong_ordering, std::uint16_t, std::uint32_t,
    std::uint64_t, std::uint8_t, std::uintptr_t;

// Concepts and traits
using std::bool_constant, std::common_type_t, std::conditional_t, std::constructible_from, std::convertible_to,
    std::copy_constructible, std::decay_t, std::default_initializable, std::derived_from, std::equality_comparable,
    std::false_type, std::floating_point, std::integral, std::integral_constant, std::invocable, std::invoke_result_t,
    std::is_class_v, std::is_const_v, std::is_constant_evaluated, std::is_empty_v, std::is_enum_v,
    std::is_lvalue_reference_v, std::is_pointer_v, std::is_reference_v, std::is_signed_v, std::is_trivially_copyable_v,
    std::is_trivially_destructible_v, std::is_void_v, std::make_signed_t, std::make_unsigned_t, std::predicate,
    std::remove_const_t, std::remove_cv_t, std::remove_cvref_t, std::remove_pointer_t, std::remove_reference_t,
    std::same_as, std::signed_integral, std::totally_ordered, std::true_type, std::type_identity, std::type_identity_t,
    std::unsigned_integral;

// Utilities
using std::apply, std::as_const, std::cmp_equal, std::cmp_greater, std::cmp_less, std::declval, std::exchange,
    std::forward, std::forward_as_tuple, std::function, std::get, std::greater, std::hash, std::holds_alternative,
    std::identity, std::in_place, std::in_place_type, std::in_range, std::index_sequence, std::index_sequence_for,
    std::invoke, std::less, std::make_index_sequence, std::make_tuple, std::monostate, std::move, std::multiplies,
    std::nullopt, std::optional, std::pair, std::plus, std::ref, std::swap, std::tie, std::tuple, std::tuple_element,
    std::tuple_element_t, std::tuple_size, std::variant, std::visit;

// Memory
using std::addressof, std::allocator, std::construct_at, std::destroy_at, std::destroy_n, std::enable_shared_from_this,
    std::make_shared, std::make_unique, std::shared_ptr, std::uninitialized_fill_n,
    std::uninitialized_value_construct_n, std::unique_ptr, std::weak_ptr;

// Containers and iterators
using std::array, std::as_bytes, std::as_writable_bytes, std::back_inserter, std::data, std::deque, std::dynamic_extent,
    std::erase, std::erase_if, std::map, std::next, std::prev, std::random_access_iterator_tag, std::set, std::size,
    std::span, std::ssize, std::unordered_map, std::vector;

// Numbers
using std::bit_cast, std::bit_ceil, std::bit_floor, std::bit_width, std::clamp, std::complex, std::countl_zero,
    std::countr_zero, std::endian, std::gcd, std::has_single_bit, std::lcm, std::max, std::min, std::mt19937_64,
    std::popcount, std::random_device, std::rotr;

// Text and files
using std::basic_ostream, std::errc, std::error_code, std::format_args, std::format_string, std::formatter,
    std::make_format_args, std::vformat, std::from_chars, std::generic_category, std::getenv, std::ifstream, std::ios,
    std::istream, std::ofstream, std::ostream, std::streamsize, std::string, std::string_view, std::to_string;

// Threads
using std::atomic, std::call_once, std::condition_variable, std::defer_lock, std::future, std::jthread, std::latch,
    std::memory_order_acquire, std::memory_order_relaxed, std::memory_order_release, std::mutex, std::once_flag,
    std::packaged_task, std::scoped_lock, std::thread, std::try_to_lock, std::unique_lock;

// Operators
using std::operator!=, std::operator&, std::operator*, std::operator+, std::operator-, std::operator/, std::operator<,
    std::operator<<, std::operator<=, std::operator<=>, std::operator==, std::operator>, std::operator>=,
    std::operator|;

using std::micro, std::milli, std::nano;

namespace chrono {
using chrono::duration, chrono::duration_cast, chrono::microseconds, chrono::milliseconds, chrono::nanoseconds,
    chrono::operator*, chrono::operator+, chrono::operator-, chrono::operator/, chrono::operator<, chrono::operator<=,
    chrono::operator<=>, chrono::operator==, chrono::operator>, chrono::operator>=, chrono::seconds,
    chrono::steady_clock;
}
namespace filesystem {
using filesystem::canonical, filesystem::create_directories, filesystem::exists, filesystem::is_regular_file,
    filesystem::permissions, filesystem::status, filesystem::weakly_canonical, filesystem::file_size, filesystem::path,
    filesystem::remove, filesystem::rename;
}
namespace pmr {
using pmr::memory_resource;
}
namespace ranges {
using ranges::borrowed_range, ranges::contiguous_range, ranges::data, ranges::enable_borrowed_range,
    ranges::enable_view, ranges::find, ranges::min_element, ranges::nth_element, ranges::range_reference_t,
    ranges::range_value_t, ranges::size, ranges::sized_range, ranges::stable_sort;
}
namespace this_thread {
using this_thread::sleep_for, this_thread::yield;
}
} // namespace std

export namespace ranges {
using ranges::enable_borrowed_range, ranges::enable_view;
}
// NOLINTEND(misc-unused-using-decls)

export namespace weft {
#ifdef WEFT_PLATFORM_HOST
using NativeStream = CUstream_st*;
using NativeEvent = CUevent_st*;
#else
using NativeStream = hipStream_t;
using NativeEvent = hipEvent_t;
#endif
} // namespace weft
