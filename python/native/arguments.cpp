// From Python's arguments to those of the run-time core.
#include "options.hpp"

namespace binding {
namespace {

std::string text_of(nb::handle object) { return nb::str(object).c_str(); }

DynamicView unpacked_model(const Tensor& tensor) {
  return core::packed_model(value_shape(tensor), tensor.packed.value());
}

} // namespace

std::vector<Index> value_shape(const Tensor& tensor) {
  std::vector<Index> shape = tensor.view.shape;
  if (tensor.packed)
    shape.back() = shape.back() * 8 / core::packed_bits(*tensor.packed);
  return shape;
}

void refuse_type(const char* name, const char* wanted, nb::handle given) {
  const std::string found = std::string{nb::repr(given).c_str()}.substr(0, 80);
  throw nb::type_error((wanted != nullptr ? core::message("{} must be {}, not {}", {name, wanted, found})
                                          : core::message("{} cannot be {}", {name, found}))
                           .c_str());
}

DataType type_named(nb::handle name) {
  const std::string text = text_of(call_python("weft._exchange", "type_name", name));
  for (std::size_t number = 0; number < core::data_type_count; ++number)
    if (to_string(static_cast<DataType>(number)) == text)
      return static_cast<DataType>(number);
  throw nb::value_error(("weft has no data type " + text).c_str());
}

int device_named(nb::handle name) {
  const nb::object number = call_python("weft._exchange", "device_number", name);
  return number.is_none() ? weft::current_device() : nb::cast<int>(number);
}

nb::tuple tuple_of(std::span<const Index> values) {
  return nb::tuple(nb::cast(std::vector(values.begin(), values.end())));
}

std::string own_class_of(nb::handle object) {
  const nb::handle type = object.type();
  return text_of(type.attr("__module__")).starts_with("weft.") ? text_of(type.attr("__name__")) : "";
}

weft::Seed seed_of(nb::handle seed) {
  weft::Seed result;
  if (own_class_of(seed) == "Seed")
    result = options_from<weft::Seed>(seed);
  else if (!nb::try_cast(seed, result.value))
    refuse_type("seed", "a Seed, or an integer from 0 to 2**64 - 1", seed);
  return result;
}

nb::object python_seed(weft::Seed seed) { return call_python("weft", "Seed", seed.value, seed.sequence); }

OwnedShard::OwnedShard(nb::handle shard) {
  if (own_class_of(shard) == "Shard")
    Fields{shard}.read("whole", whole_).read("origin", origin_);
  else if (!shard.is_none())
    refuse_type("shard", "a Shard", shard);
}

core::DynamicShard OwnedShard::of(const std::vector<Index>& shape) {
  whole_ = whole_.value_or(shape);
  origin_ = origin_.value_or(std::vector<Index>(shape.size()));
  weft::check(whole_->size() == shape.size() && origin_->size() == shape.size(),
              "a Shard of {} at {} does not have the rank of {}", *whole_, *origin_, shape);
  return {*whole_, *origin_};
}

Placement::Placement(nb::handle layout) {
  const bool has_strides = own_class_of(layout) == "Layout";
  if (has_strides)
    Fields{layout}.read("shape", shape).read("strides", strides).read("offset", offset);
  else if (!nb::try_cast(layout, shape))
    refuse_type("shape", "a sequence of integers, or a Layout", layout);
  const DynamicView packed = core::packed_model(shape, DataType::uint8);
  if (!has_strides) {
    strides = packed.strides;
    element_space = packed.numel();
    return;
  }
  weft::check(strides.size() == shape.size(), "the strides {} do not have the rank of {}", strides, shape);
  with_extent(shape, [&]<std::size_t Rank>(const weft::Extent<Rank>&) {
    const auto from_zero = core::layout_of<Rank>(packed.as_strided(shape, strides));
    lowest_offset = weft::checked_add(from_zero.lowest_offset(), offset);
    element_space = from_zero.element_space_size();
  });
  if (lowest_offset < 0) // only a misalignment is worth keeping
    offset -= std::exchange(lowest_offset, 0);
}

std::function<DynamicView()> Call::take_values(nb::handle object, const char* name) {
  if (nb::isinstance<QuantizedTensor>(object))
    return [operand = take_operand(object, name)] { return operand().values.value(); };
  return [this, tensor = take(object, name)] { return elements(tensor); };
}

weft::Stream borrowed_stream(std::uintptr_t handle, int device) {
  return weft::Stream::borrow(reinterpret_cast<decltype(weft::current_stream().native_handle())>(handle), device);
}

void Call::join(int device) {
  if (device == cpu)
    return;
  weft::check(!stream_ || stream_->device() == device, "the tensors are on two devices, {} and {}", this->device(),
              device);
  if (!stream_)
    share_memory_of(device);
  stream_ = weft::default_stream(device);
}

Tensor Call::take(nb::handle object, const char* name, Use use) {
  const Tensor& tensor = borrowed_.emplace_back(borrow(object, name, use));
  join(tensor.device);
  lender_has_ordered_ |= tensor.device != cpu && (tensor.library == "torch" || tensor.library == "cupy");
  library_ = library_.empty() ? tensor.library : library_;
  return tensor;
}

std::function<core::DynamicOperand()> Call::take_operand(nb::handle object, const char* name) {
  const auto readable = [this](const DynamicView& view) { return uploads_.emplace_back(executor(), view).view(); };
  if (nb::isinstance<Reference>(object)) {
    const auto& reference = nb::cast<const Reference&>(object);
    join(reference.device);
    library_ = library_.empty() ? reference.library : library_;
    return [this, result = reference.result] { return core::operand_of(core::readable_reference(executor(), result)); };
  }
  if (nb::isinstance<QuantizedTensor>(object)) {
    const auto& quantized = nb::cast<const QuantizedTensor&>(object);
    join(quantized.owners[0].device);
    return [this, readable, quantized] {
      return core::DynamicOperand{quantized.parts.shape, core::operand_type(quantized.parts.format),
                                  readable(restored(quantized))};
    };
  }
  const Tensor tensor = take(object, name);
  if (core::is_complex(tensor.view.type.value()))
    refuse_type(name, "real", nb::str(to_string(*tensor.view.type).c_str()));
  return [this, readable, tensor] {
    const DynamicView view = readable(elements(tensor));
    return core::DynamicOperand{view.shape, {view.type.value()}, view};
  };
}

void Call::run(const std::function<void()>& work) const {
  const auto callers_stream = stream_ && !lender_has_ordered_ && !weft::Gpu::is_emulated
                                  ? nb::cast<std::uintptr_t>(call_python("weft._exchange", "current_stream", device()))
                                  : 0;
  const ScopedLender lender{library_, device()};
  const WithoutGil released{stream_ ? WithoutGil::Signals::wait : WithoutGil::Signals::interrupt};
  const core::ExecutorScope scope{executor()};
  if (stream_ && callers_stream != 0) {
    weft::Event queued{weft::EventOptions{.timing = false}};
    const weft::Stream callers = borrowed_stream(callers_stream, device());
    callers.record(queued);
    stream_->wait(queued);
  }
  try {
    work();
  } catch (...) {
    if (stream_) // the borrowed tensors are about to go back
      core::StreamPoint{*stream_}.wait_quietly();
    throw;
  }
  core::wait_for(executor());
}

DynamicTensor Call::allocate(const std::vector<Index>& shape, DataType type) const {
  return {core::packed_model(shape, type), core::scratch_space(executor())};
}

DynamicView Call::elements(const Tensor& tensor) {
  if (!tensor.packed)
    return tensor.view;
  const DynamicView values = copies_.emplace_back(unpacked_model(tensor), tensor.view.space).view();
  core::unpack_view(core::executor_to_read(values, executor()), tensor.view, values, weft::Packing::low_first,
                    values.rank() - 1);
  return values;
}

DynamicView Call::restored(const QuantizedTensor& quantized) {
  const DynamicView values =
      copies_.emplace_back(core::packed_model(quantized.parts.shape, DataType::float32), quantized.parts.codes.space)
          .view();
  core::restore_view(core::executor_to_read(values, executor()), quantized.parts, values);
  return values;
}

void Call::write_to(const Tensor& tensor, const std::function<void(const DynamicView&)>& write) const {
  if (!tensor.packed)
    return write(tensor.view);
  const DynamicTensor values{unpacked_model(tensor), tensor.view.space};
  write(values.view());
  core::pack_view(core::executor_to_read(tensor.view, executor()), values.view(), tensor.view, weft::Packing::low_first,
                  tensor.view.rank() - 1);
}

} // namespace binding
