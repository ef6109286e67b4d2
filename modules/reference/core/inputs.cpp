module;
#include <weft/attributes.hpp>
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :host_sums;
import :inexact;
import :inputs;
import :line_sums;
import :lines;

namespace weft {
namespace {

using detail::DynamicTensor;
using detail::DynamicView;

/// Returns the narrowest type of an `Input` that holds every value of a type.
DataType readable_type(DynamicExecutor executor, DataType type, Reads reads) {
  if ((executor.is_cpu() || Gpu::is_emulated) && !(reads == Reads::by_lines && runs_on_host(executor)))
    return DataType::float64;
  if (type == DataType::float16 || type == DataType::bfloat16 || type == DataType::float32)
    return type;
  return size_of(type) == 1 ? DataType::bfloat16 : DataType::float64;
}

std::vector<Index> without_unit_strides(std::span<const Index> shape, std::span<const Index> strides) {
  return detail::broadcast_strides(shape, strides, shape.size());
}

/// A short last part would leave its threads idle beside the others.
LineShares in_even_parts(const Lines& lines, Index most_cells, Index run, Index alignment = 1) {
  const Index turns = std::max<Index>(ceil_div(lines.length + alignment - 1, run), 1);
  return {lines, ceil_div(turns, ceil_div(turns, most_cells)), run, alignment};
}

constexpr Index sector_cells = detail::sector_bytes / sizeof(detail::BoundParts);

bool start_on_sectors(const Lines& lines) { return lines.length % sector_cells == 0 || lines.count == 1; }

struct StridedAxis {
  Divider by_length;
  Index stride;
};

/// With wide vectors comes an instruction for `Half`.
template <int Bytes, class T>
WEFT_INLINE double widened_on_host(T element) {
  if constexpr (Bytes > 16 && std::same_as<T, Half>)
    return static_cast<float>(std::bit_cast<_Float16>(element));
  else
    return Input::widened(element);
}

} // namespace

void widen(StoredElements from, Index first, Index stride, Index count, double* to) {
  detail::with_fused_vectors([=]<int Bytes>() WEFT_INLINED {
    from.with_own_type([&]<class T>(const T* elements) WEFT_INLINED {
      if (stride != 1) {
#pragma clang loop vectorize(disable) unroll_count(4)
        for (Index at = 0; at < count; ++at)
          to[at] = widened_on_host<Bytes>(elements[first + at * stride]);
        return;
      }
      detail::each_in_vectors<Bytes>(
          count, [&](Index at) WEFT_INLINED { to[at] = widened_on_host<Bytes>(elements[first + at]); });
      // The next ones then arrive while these are worked on.
      constexpr Index cache_line = 64 / sizeof(T);
      for (Index at = first + count; at < first + 2 * count; at += cache_line)
        __builtin_prefetch(Input::pointer_to<T>(from.address + at * Index{sizeof(T)}));
    });
  });
}

void widen_bundle(StoredElements from, const Bundle& starts, Index stride, Index steps, double* to) {
  bool are_neighbours = true;
  for (Index member = 0; member < bundled_lines; ++member)
    are_neighbours &= starts[member] == starts[0] + member;
  detail::with_fused_vectors([=]<int Bytes>() WEFT_INLINED {
    from.with_own_type([&]<class T>(const T* elements) WEFT_INLINED {
      for (Index step = 0; step < steps; ++step) {
        T gathered[bundled_lines];
        const T* const row = elements + step * stride;
        constexpr Index ahead = 128; // bytes, for the bundles that come next
        __builtin_prefetch(Input::pointer_to<T>(reinterpret_cast<Index>(row + starts[0]) + ahead), 0, 2);
        if (!are_neighbours)
          detail::each_lane<bundled_lines>(bundled_lines, [&](std::uint32_t member)
                                                              WEFT_INLINED { gathered[member] = row[starts[member]]; });
        else
          __builtin_memcpy(gathered, row + starts[0], sizeof gathered);
        detail::each_in_one_vector<bundled_lines>([&](Index member) WEFT_INLINED {
          to[step * bundled_lines + member] = widened_on_host<Bytes>(gathered[member]);
        });
      }
    });
  });
}

bool are_short(const Lines& lines) {
  constexpr Index short_line = 24;
  return !lines.are_interleaved && lines.length <= (start_on_sectors(lines) ? short_line : 2 * short_line);
}

LineShares shares_of_cells(const Lines& lines) {
  const Index most_cells = std::clamp<Index>(cells_per_thread(lines), 1, 32);
  if (lines.are_interleaved)
    return {lines, most_cells, 1};
  if (are_short(lines))
    return {lines, 1, 1};
  const bool starts_on_sectors = start_on_sectors(lines);
  // Four neighbours write a whole sector.
  const Index run = power_of_two_within(lines.length / std::min<Index>(most_cells, starts_on_sectors ? 8 : 3), 4, 32);
  return in_even_parts(lines, most_cells + most_cells / 2, run, starts_on_sectors ? 1 : std::min(run, sector_cells));
}

LineShares shares_of_sums(const Lines& lines) {
  constexpr Index least_cells = 16;
  constexpr Index short_line = 128;
  const Index cells = std::max(2 * cells_per_thread(lines), least_cells);
  const bool has_thread_for_each =
      lines.follow_layout ? lines.length <= short_line && lines.count >= detail::plan_limits().filling_threads
                          : lines.are_interleaved;
  // A line that would need two parts rather takes twice the threads.
  const Index most = lines.follow_layout || lines.length <= 32 * cells ? 32 : most_combined;
  const Index run =
      power_of_two_within(std::max(lines.length / least_cells, 2 * ceil_div(lines.length, cells) - 1), 1, most);
  return in_even_parts(lines, cells, has_thread_for_each ? 1 : run);
}

LineShares shares_on_host(const Lines& lines) {
  constexpr Index short_line = 48;
  return lines.are_interleaved || lines.length < short_line ? LineShares{lines, 64, 1} : LineShares{lines, 512, 8};
}

void PartialSums::combine_to(DynamicExecutor executor, Index most) {
  while (count > most) {
    const Index groups = ceil_div(count, most_combined);
    const Scratch<double> combined{executor, lines * groups * fields};
    each_number(executor, lines * groups * fields,
                [groups, all = count, width = fields, has_largest = first_is_largest, from = memory.data(),
                 to = combined.data(), by_fields = Divider{fields}, by_groups = Divider{groups}](Index number) {
                  const auto [slot, field] = by_fields(number);
                  const auto [line, group] = by_groups(slot);
                  to[number] =
                      combined_field(from + (line * all + group) * width + field, (all - group - 1) / groups + 1,
                                     groups * width, has_largest && field == 0);
                });
    memory = combined;
    count = groups;
  }
}

double read_back(DynamicExecutor executor, const double* value) {
  const DynamicTensor on_host{detail::packed_model({}, DataType::float64), detail::result_space(executor)};
  DynamicView source = on_host.view();
  source.address = reinterpret_cast<Index>(value);
  source.space = detail::scratch_space(executor);
  detail::copy_view(executor, source, on_host.view());
  detail::wait_for(executor);
  return *on_host.view().data<double>();
}

OffsetTable::OffsetTable(DynamicExecutor executor, std::span<const Index> lengths, std::span<const Index> strides) {
  const Index count = detail::element_count(lengths);
  detail::InlineVector<StridedAxis, detail::max_long_axes> axes; // the fastest first
  Index merged_length = 1;
  for (std::size_t axis = lengths.size(); count > 0 && axis-- > 0;) {
    if (lengths[axis] == 1)
      continue;
    if (axes.empty() || strides[axis] != merged_length * axes.back().stride) {
      axes.push_back({{}, strides[axis]});
      merged_length = 1;
    }
    merged_length *= lengths[axis];
    axes.back().by_length = Divider{merged_length};
  }
  if (axes.size() <= 1) {
    offsets_.stride = axes.empty() ? 0 : axes[0].stride;
    return;
  }
  table_ = {executor, count};
  offsets_.table = table_.data();
  each_number(executor, count, [axes, to = table_.data()](Index at) {
    Index offset = 0;
    Index position = at;
    for (const StridedAxis& axis : axes) {
      const auto [rest, digit] = axis.by_length(position);
      offset += digit * axis.stride;
      position = rest;
    }
    to[at] = offset;
  });
}

DynamicTensor detail::packed_doubles(DynamicExecutor executor, const DynamicOperand& operand) {
  const DynamicTensor doubles{packed_model(operand.shape, DataType::float64), scratch_space(executor)};
  auto* const cells = doubles.view().data<double>();
  if (operand.values) {
    copy_view(executor, *operand.values, doubles.view());
  } else if (const Index count = doubles.view().numel(); count > 0) {
    each_number(executor, count, [cells](Index at) { cells[at] = std::bit_cast<double>(at); });
    operand.evaluate(cells, count);
  }
  return doubles;
}

Stored::Stored(DynamicExecutor executor, const DynamicOperand& operand, const Precision& precision, Order order,
               Reads reads)
    : shape_{operand.shape} {
  const auto make = [&](const std::vector<Index>& shape, DataType type) {
    return copies_.emplace_back(detail::packed_model(shape, type), detail::scratch_space(executor)).view();
  };
  const auto readable = [&](const DynamicView& view) {
    const DataType type = readable_type(executor, *view.type, reads);
    const bool may_stride = order == Order::any;
    const bool is_packed =
        without_unit_strides(shape_, view.strides) == without_unit_strides(shape_, detail::packed_strides(shape_));
    if (type == view.type && (may_stride || is_packed))
      return view;
    const DynamicView source = may_stride ? view.without_repeats() : view;
    const DynamicView copy = make(source.shape, type);
    detail::copy_view(executor, source, copy);
    return copy.as_strided(shape_, without_unit_strides(copy.shape, copy.strides));
  };

  const DynamicView values = operand.values ? readable(*operand.values)
                                            : copies_.emplace_back(detail::packed_doubles(executor, operand)).view();
  strides_ = without_unit_strides(shape_, values.strides);
  const ErrorModel model{precision, {operand.type}, Hardware::plain_arithmetic};
  input_ = {
      {values.address, *values.type}, nullptr, model.operand_bias, model.operand_bias > 0 ? model.input_floor : 0};
}

std::vector<Index> Stored::strides_for(const char* operation, std::span<const Index> shape) const {
  check(detail::broadcasts_to(shape_, shape), "{}: the shape {} does not broadcast to {}", operation, shape_, shape);
  return detail::broadcast_strides(shape_, strides_, shape.size());
}

Gatherer::Gatherer(DynamicExecutor executor, const DynamicOperand& operand) : executor_{executor}, operand_{operand} {
  if (operand.values)
    stored_.emplace(executor, operand, Precision{}, Order::any);
  strides_ = stored_ ? stored_->strides() : without_unit_strides(operand.shape, detail::packed_strides(operand.shape));
}

Gathered Gatherer::gather(const Lines& lines, const Scratch<Stretch>& stretches) const {
  const Index count = checked_multiply(lines.count, lines.length);
  const Gathered gathered{{executor_, count}, stored_ && stored_->input().holds_floats()};
  each_cell(executor_, lines,
            [from = stored_ ? stored_->input() : Input{}, is_stored = stored_.has_value(), all = stretches.data(),
             stride = strides_.back(), length = lines.length, values = gathered.values.data()](Index line) {
              return [=, stretch = all[line]](Index at) {
                const bool is_read = at >= stretch.begin && at < stretch.end;
                const Index offset = stretch.offset + at * stride;
                values[line * length + at] = !is_stored
                                                 ? std::bit_cast<double>(is_read ? offset : +DynamicOperand::unread)
                                             : is_read ? from.value(offset)
                                                       : 0;
              };
            });
  if (!stored_ && count > 0)
    operand_.evaluate(gathered.values.data(), count);
  return gathered;
}

DynamicTensor exact_doubles(DynamicExecutor executor, const DynamicOperand& operand) {
  return detail::packed_doubles(executor, operand.reference ? detail::operand_of(operand.reference) : operand);
}

std::vector<Index> whole_numbers(DynamicExecutor executor, const char* operation, const DynamicOperand& operand) {
  std::vector<double> values;
  detail::read_list(executor, exact_doubles(executor, operand).view(), values);
  return detail::as_indices(operation, values);
}

void check_shape(const char* operation, const char* name, const DynamicOperand& operand,
                 const std::vector<Index>& shape) {
  check(operand.shape == shape, "{}: the shape of {} is {}, and should be {}", operation, name, operand.shape, shape);
}

void check_starts(const char* operation, const char* name, const std::vector<Index>& starts, Index total) {
  for (std::size_t at = 0; at < starts.size(); ++at)
    check(starts[at] >= (at == 0 ? 0 : starts[at - 1]) && starts[at] <= total,
          "{}: {} must rise from 0 to at most {}, but entry {} is {}", operation, name, total, at, starts[at]);
}

void fill_result(DynamicExecutor executor, const ResultWriter& write, Index count, double value) {
  each_number(executor, count, [write, value](Index at) { write(at, value, {}); });
}

} // namespace weft
