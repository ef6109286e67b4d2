// The parts of range-v3 that weft's sources without kernels use, parsed once. Private, like weft.prelude.standard.
module;
#include <range/v3/algorithm/all_of.hpp>
#include <range/v3/algorithm/any_of.hpp>
#include <range/v3/algorithm/copy.hpp>
#include <range/v3/algorithm/count_if.hpp>
#include <range/v3/algorithm/equal.hpp>
#include <range/v3/algorithm/fill.hpp>
#include <range/v3/algorithm/find.hpp>
#include <range/v3/algorithm/find_if.hpp>
#include <range/v3/algorithm/max_element.hpp>
#include <range/v3/algorithm/min_element.hpp>
#include <range/v3/algorithm/none_of.hpp>
#include <range/v3/algorithm/reverse.hpp>
#include <range/v3/algorithm/sort.hpp>
#include <range/v3/numeric/accumulate.hpp>
#include <range/v3/range/conversion.hpp>
#include <range/v3/view/drop.hpp>
#include <range/v3/view/enumerate.hpp>
#include <range/v3/view/filter.hpp>
#include <range/v3/view/indices.hpp>
#include <range/v3/view/iota.hpp>
#include <range/v3/view/reverse.hpp>
#include <range/v3/view/take.hpp>
#include <range/v3/view/transform.hpp>
#include <range/v3/view/zip.hpp>
export module weft.prelude.ranges;

// NOLINTBEGIN(misc-unused-using-decls): these are for importers, which the check cannot see
export namespace ranges {
using ranges::accumulate, ranges::all_of, ranges::any_of, ranges::copy, ranges::count_if, ranges::equal, ranges::fill,
    ranges::find, ranges::find_if, ranges::max_element, ranges::min_element, ranges::none_of, ranges::reverse,
    ranges::sort, ranges::to_vector;

using ranges::operator!=, ranges::operator+, ranges::operator-, ranges::operator<, ranges::operator==;

namespace views {
using views::drop, views::enumerate, views::filter, views::indices, views::iota, views::reverse, views::take,
    views::transform, views::zip;
}
} // namespace ranges
// NOLINTEND(misc-unused-using-decls)
