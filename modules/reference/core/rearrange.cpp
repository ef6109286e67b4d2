// Moves the elements of a reference, with all that it keeps for each.
module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inputs;
import :lines;

namespace weft {
namespace {

using detail::Deviation, detail::DynamicReference;

std::shared_ptr<DynamicReference> gather_form(DynamicExecutor executor, const DynamicReference& source,
                                              const detail::DynamicView& numbers) {
  const auto result = std::make_shared<DynamicReference>(numbers.shape, source.model, detail::scratch_space(executor));
  if (source.deviations)
    result->add_deviations();
  each_element(
      executor, numbers.numel(),
      [from = source.writer(false), to = result->writer(false), number_at = numbers.data<const double>()](Index at) {
        const double number = number_at[at];
        const bool is_inside =
            number >= 1 && number <= static_cast<double>(from.count) && number == __builtin_rint(number);
        const Index place = is_inside ? static_cast<Index>(number) - 1 : 0;
        for (Index run = 0; from.deviations != nullptr && run < detail::noisy_runs; ++run)
          to.deviations[run * to.count + at] = is_inside ? from.deviations[run * from.count + place] : Deviation{0};
        if (!is_inside)
          return to(at, number == 0 ? 0 : std::numeric_limits<double>::quiet_NaN(), {});
        to.values[at] = from.values[place];
        to.bounds[at] = from.bounds[place];
        to.parts[at] = from.parts[place];
        if (from.model.own != OwnPrecision::none)
          to.own_bounds[at] = from.own_bounds[place];
      });
  return result;
}

} // namespace

detail::DynamicTensor detail::numbered_elements(DynamicExecutor executor, std::span<const Index> shape) {
  const DynamicTensor numbers{packed_model(shape, DataType::float64), scratch_space(executor)};
  each_element(executor, numbers.view().numel(),
               [to = numbers.view().data<double>()](Index at) { to[at] = static_cast<double>(at + 1); });
  return numbers;
}

detail::SharedReference detail::gather_reference(DynamicExecutor executor, const DynamicReference& from,
                                                 const DynamicView& numbers) {
  const DynamicTensor packed = packed_doubles(executor, {numbers.shape, {DataType::float64}, numbers});
  const std::shared_ptr<DynamicReference> result = gather_form(executor, from, packed.view());
  result->note = from.note;
  if (from.other_form)
    result->other_form = gather_form(executor, *from.other_form, packed.view());
  return result;
}

} // namespace weft
