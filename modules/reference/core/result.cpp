module;
#include <weft/kernel_stubs.hpp>
module weft.reference;
import weft.prelude.standard;
import weft.kernel;
import :inexact;
import :line_sums;
import :lines;

namespace weft {
namespace {

using detail::DynamicReference, detail::DynamicTensor, detail::DynamicView, detail::SharedReference;

template <class T>
DynamicTensor packed_tensor(std::span<const Index> shape, detail::SpaceKind space) {
  DynamicView model = detail::packed_model(shape, DataType::uint8);
  model.element_bytes = sizeof(T);
  model.type = std::same_as<T, double> ? std::optional{DataType::float64} : std::nullopt;
  return {model, space};
}

template <class T>
T* data_of(const std::optional<DynamicTensor>& tensor) {
  return tensor ? tensor->view().data<T>() : nullptr;
}

/// It deletes itself when its block comes back.
template <class InSpace>
class Loan : public detail::ResourceCalls<Loan<InSpace>> {
public:
  using Space = InSpace;

  explicit Loan(DynamicTensor tensor) : tensor_{std::move(tensor)} {}

  void* acquire(const detail::Request& /*request*/) { return tensor_.view().data(); }

  void release(void* /*pointer*/, const detail::Request& request) noexcept {
    if (request.stream != nullptr)
      static_cast<void>(try_call([&] { tensor_.used_on(*request.stream); }));
    delete this;
  }

private:
  DynamicTensor tensor_;
};

bool lies_at(const DynamicView& view, const DynamicTensor& tensor) {
  return view.address == tensor.view().address && view.numel() == tensor.view().numel() &&
         view.strides == detail::packed_strides(view.shape);
}

/// Returns the same reference, with as many axes of length 1 in front as the shape has.
SharedReference with_shape(const SharedReference& reference, const std::vector<Index>& shape) {
  if (reference->shape() == shape)
    return reference;
  const auto shaped = std::make_shared<DynamicReference>(*reference);
  for (DynamicTensor* const tensor : {&shaped->values, &shaped->bounds, &shaped->parts})
    tensor->reshape(shape);
  if (shaped->own_bounds)
    shaped->own_bounds->reshape(shape);
  return shaped;
}

} // namespace

DynamicReference::DynamicReference(std::span<const Index> shape, const ErrorModel& kernel, SpaceKind space)
    : model{kernel}, values{packed_tensor<double>(shape, space)}, bounds{values}, parts{values} {
  add_bounds();
}

void DynamicReference::add_bounds() {
  const SpaceKind space = values.view().space;
  bounds = packed_tensor<double>(shape(), space);
  parts = packed_tensor<BoundParts>(shape(), space);
  if (model.own != OwnPrecision::none)
    own_bounds = packed_tensor<double>(shape(), space);
}

void DynamicReference::add_deviations() {
  deviations = packed_tensor<Deviation>(std::array<Index, 2>{noisy_runs, values.view().numel()}, values.view().space);
}

detail::ResultWriter DynamicReference::writer(bool is_draft) const {
  return {values.view().data<double>(),
          bounds.view().data<double>(),
          parts.view().data<BoundParts>(),
          own_bounds.value_or(bounds).view().data<double>(),
          data_of<Deviation>(deviations),
          values.view().numel(),
          model,
          is_draft ? 0 : model.output,
          is_draft ? 0 : model.underflow};
}

detail::Keeping DynamicReference::keeping() const {
  const NumberGrid grid = grid_of(model.kept_type);
  return model.kept_type == model.output_type ? Keeping{} : Keeping{grid.unit, grid.floor};
}

bool DynamicReference::has_own_bounds_for(DataType actual) const {
  return model.own == OwnPrecision::integers ? is_integer(actual)
                                             : model.own == OwnPrecision::doubles && actual == DataType::float64;
}

void DynamicReference::used_on(DynamicExecutor executor) const {
  if (executor.is_cpu() || values.view().space == SpaceKind::host)
    return;
  check_reachable(executor.stream(), values.view().data());
  for (const DynamicReference* form = this; form != nullptr; form = form->other_form.get())
    for (const std::optional<DynamicTensor>& tensor :
         {{form->values}, {form->bounds}, {form->parts}, form->own_bounds, form->deviations})
      if (tensor)
        tensor->used_on(executor.stream());
}

SharedReference detail::reference_of(DynamicExecutor executor, const SharedReference& made, const DynamicView& values,
                                     const DynamicView& bounds, DataType output) {
  if (made && lies_at(values, made->values) && lies_at(bounds, made->bounds) && output == made->model.output_type) {
    made->used_on(executor);
    return with_shape(made, values.shape);
  }
  check(broadcasts_to(bounds.shape, values.shape), "a Reference has values of {}, and bounds of {}", values.shape,
        bounds.shape);
  ErrorModel model{{.output = output}, {OperandType{DataType::float32}}, Hardware::plain_arithmetic};
  model.is_output_named = false;
  const ExecutorScope scope{executor};
  const auto copy = std::make_shared<DynamicReference>(values.shape, model, scratch_space(executor));
  copy_view(executor, values, copy->values.view());
  copy_view(executor, bounds.as_strided(values.shape, broadcast_strides(bounds.shape, bounds.strides, values.rank())),
            copy->bounds.view());
  const auto is_flawed = [bound = copy->bounds.view().data<const double>()](Index at) {
    return bound[at] >= 0 ? 0.0 : 1.0;
  };
  check(!(largest_of(executor, values.numel(), is_flawed) > 0), "a Reference has a bound that is negative or NaN");
  each_element(executor, values.numel(),
               [write = copy->writer(false)](Index at) { write.parts[at] = {{write.bounds[at]}, write.bounds[at]}; });
  return copy;
}

detail::SharedReference detail::readable_reference(DynamicExecutor executor, const SharedReference& reference) {
  if (executor.is_cpu() || reference->values.view().space != SpaceKind::host)
    return reference;
  const std::function<std::shared_ptr<DynamicReference>(const DynamicReference&)> uploaded =
      [&](const DynamicReference& from) {
        const auto copy = std::make_shared<DynamicReference>(from.shape(), from.model, scratch_space(executor));
        copy_view(executor, from.values.view(), copy->values.view());
        copy_view(executor, from.bounds.view(), copy->bounds.view());
        copy_view(executor, from.parts.view(), copy->parts.view());
        if (from.own_bounds)
          copy_view(executor, from.own_bounds->view(), copy->own_bounds.value().view());
        if (from.deviations) {
          copy->add_deviations();
          copy_view(executor, from.deviations->view(), copy->deviations.value().view());
        }
        copy->note = from.note;
        if (from.other_form)
          copy->other_form = uploaded(*from.other_form);
        return copy;
      };
  return uploaded(*reference);
}

detail::IntegerFacts detail::integer_facts(DynamicExecutor executor, const DynamicReference& reference) {
  const double doubt = largest_of(executor_to_read(reference.values.view(), executor), reference.values.view().numel(),
                                  [from = reference.writer(false)](Index at) {
                                    const bool is_whole = from.values[at] == __builtin_rint(from.values[at]);
                                    return from.own_bounds[at] - from.model.underflow + (is_whole ? 0 : 1);
                                  });
  return {doubt < 0.5, doubt == infinity};
}

template <MemorySpace Space>
ResourceRef<Space> detail::lend(const DynamicTensor& tensor) {
  // An empty tensor takes no block, and so would give none back.
  return tensor.view().numel() > 0 ? ResourceRef<Space>{*new Loan<Space>{tensor}} : default_resource<Space>();
}

template ResourceRef<HostSpace> detail::lend<HostSpace>(const DynamicTensor&);
template ResourceRef<DeviceSpace> detail::lend<DeviceSpace>(const DynamicTensor&);

} // namespace weft
