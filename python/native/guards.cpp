// Guarded tensors, and the awkward cases to try them in.
#include <mutex>

#include "options.hpp"

namespace binding {

struct Guards {
  std::shared_ptr<core::GuardedMemory> memory;
  std::mutex mutex; ///< Its calls run without the GIL.
};

namespace {

using namespace nb::literals;

/// It adds no member, since a subclass in Python may construct it as a plain `Tensor`.
struct GuardedTensor : Tensor {
  /// The kernel under test may be on any stream.
  void after_all_work(const auto& use) const {
    if (!guards)
      throw nb::type_error("the tensor has no guards, since GuardedTensor.__init__ has not made it");
    const Call call{device};
    call.run([&] {
      const std::scoped_lock lock{guards->mutex};
      if (device != cpu)
        core::synchronize_device();
      use(*guards->memory, call.executor());
    });
  }
};

void make_guarded(GuardedTensor* self, const std::string& name, nb::handle layout, nb::handle type, nb::handle device,
                  const nb::kwargs& keywords) {
  const auto options = options_from<weft::GuardOptions>(keywords);
  const Placement place{layout};
  DynamicView model = core::packed_model(place.shape, type_named(type));
  model.strides = place.strides;
  const Call call{device_named(device)};
  model.space = core::scratch_space(call.executor());
  const auto guards = std::make_shared<Guards>();
  call.run([&] {
    guards->memory = core::GuardedMemory::make(call.executor(), name, model, place.lowest_offset, {}, options);
  });
  new (self) GuardedTensor{{guards->memory->elements(), call.device(), guards}};
  self->guards = guards;
}

nb::list awkward_shapes(const std::vector<Index>& tile, nb::handle seed, const nb::kwargs& keywords) {
  nb::list shapes;
  with_extent(core::packed_model(tile, DataType::uint8).shape, [&]<std::size_t Rank>(const weft::Extent<Rank>& extent) {
    weft::ShapeOptions<Rank> options{extent};
    Fields{keywords}.read_all(options).finish();
    for (const auto& shape : weft::awkward_shapes(options, seed_of(seed)))
      shapes.append(tuple_of({shape.data(), Rank}));
  });
  return shapes;
}

nb::list awkward_layouts(const std::vector<Index>& shape, nb::handle seed) {
  nb::list layouts;
  with_extent(core::packed_model(shape, DataType::uint8).shape,
              [&]<std::size_t Rank>(const weft::Extent<Rank>& extent) {
                for (const auto& layout : weft::awkward_layouts(extent, seed_of(seed)))
                  layouts.append(call_python("weft", "Layout", tuple_of(shape),
                                             tuple_of({layout.strides().data(), Rank}), layout.offset()));
              });
  return layouts;
}

nb::tuple shrink_shape(const std::vector<Index>& shape, const nb::callable& fails,
                       const std::optional<std::vector<Index>>& least) {
  weft::check(!least || least->size() == shape.size(), "least must have the rank of {}", shape);
  const Visit visit;
  nb::tuple smallest;
  with_extent(shape, [&]<std::size_t Rank>(const weft::Extent<Rank>& extent) {
    const auto found = weft::shrink_shape(extent, least ? core::extent_of<Rank>(*least) : weft::Extent<Rank>{},
                                          [&](const weft::Extent<Rank>& tried) {
                                            return static_cast<bool>(nb::bool_(fails(tuple_of({tried.data(), Rank}))));
                                          });
    smallest = tuple_of({found.data(), Rank});
  });
  return smallest;
}

} // namespace

void bind_guards(nb::module_& module) {
  using Result = weft::GuardResult;
  bind_verdict<Result>(module, "GuardResult")
      .def_ro("writes_before", &Result::writes_before)
      .def_ro("writes_after", &Result::writes_after)
      .def_ro("writes_to_padding", &Result::writes_to_padding)
      .def_ro("never_written", &Result::never_written)
      .def_ro("modified_inputs", &Result::modified_inputs);
  nb::class_<GuardedTensor, Tensor>(module, "GuardedTensor")
      .def("__init__", make_guarded, "name"_a, "shape"_a, "dtype"_a = "float32", "device"_a = "cpu", "options"_a)
      .def("rearm",
           [](const GuardedTensor& tensor) {
             tensor.after_all_work([](auto& memory, auto executor) { memory.rearm(executor); });
           })
      .def("seal",
           [](const GuardedTensor& tensor) {
             tensor.after_all_work([](auto& memory, auto executor) { memory.seal(executor); });
           })
      .def("check_guards", [](const GuardedTensor& tensor) {
        Result result;
        tensor.after_all_work([&](auto& memory, auto executor) { result = memory.check(executor); });
        return result;
      });
  module.def("unwritten_pattern", [](const Tensor& tensor) {
    const auto memory = core::GuardedMemory::around(tensor.view);
    const std::vector<std::uint8_t> pattern =
        memory ? memory->unwritten_pattern(tensor.view) : std::vector<std::uint8_t>{};
    return nb::bytes{pattern.data(), pattern.size()};
  });
  module.def("awkward_shapes", awkward_shapes, "tile"_a, "seed"_a.none(), "options"_a);
  module.def("awkward_layouts", awkward_layouts, "shape"_a, "seed"_a.none());
  module.def("shrink_shape", shrink_shape, "shape"_a, "fails"_a, "least"_a = nb::none());
}

} // namespace binding
