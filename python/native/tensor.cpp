// Tensors in and out through DLPack, and what fills, copies and saves them.
#include "options.hpp"

namespace binding {
namespace {

using namespace nb::literals;
using core::SpaceKind;

constexpr const char* versioned_name = "dltensor_versioned";
constexpr const char* unversioned_name = "dltensor";

/// Takes the tensor out of a capsule. Its deleter may then run without the GIL, as DLPack allows.
std::shared_ptr<DLManagedTensorVersioned> consume(nb::handle capsule) {
  const bool is_versioned = PyCapsule_IsValid(capsule.ptr(), versioned_name) != 0;
  void* const pointer = PyCapsule_GetPointer(capsule.ptr(), is_versioned ? versioned_name : unversioned_name);
  if (pointer == nullptr)
    throw nb::python_error();
  PyCapsule_SetName(capsule.ptr(), is_versioned ? "used_dltensor_versioned" : "used_dltensor");
  auto* const tensor = is_versioned ? static_cast<DLManagedTensorVersioned*>(pointer)
                                    : core::with_version(static_cast<DLManagedTensor*>(pointer)).release();
  return {tensor, [](DLManagedTensorVersioned* self) {
            if (self->deleter != nullptr)
              self->deleter(self);
          }};
}

template <class Managed>
nb::object capsule_of(Managed* tensor) {
  static constexpr const char* name = std::same_as<Managed, DLManagedTensor> ? unversioned_name : versioned_name;
  return nb::steal(PyCapsule_New(tensor, name, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, name) != 0) {
      auto* const unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, name));
      unused->deleter(unused);
    }
  }));
}

std::optional<weft::ScopedDevice> device_scope(const Tensor& tensor) {
  return tensor.device == cpu ? std::optional<weft::ScopedDevice>{}
                              : std::optional<weft::ScopedDevice>{std::in_place, tensor.device};
}

/// Nothing is pending on a tensor between calls, so the consumer's stream has nothing to wait for.
nb::object to_capsule(const Tensor& tensor, bool is_versioned, bool is_copy) {
  if (!tensor.may_lend_reversed && std::ranges::any_of(tensor.view.strides, [](Index stride) { return stride < 0; }))
    throw nb::buffer_error("the tensor has a negative stride, on which PyTorch would end the process: use "
                           "numpy.asarray, or data_ptr and strides");
  // The consumer may let go while its own streams still use the memory, which weft's pool would then hand out.
  const std::shared_ptr<void> owner{nullptr, [tensor](void*) {
                                      if (tensor.device != cpu)
                                        static_cast<void>(weft::try_call([&] {
                                          const weft::ScopedDevice scope{tensor.device};
                                          core::synchronize_device();
                                        }));
                                    }};
  const auto scope = device_scope(tensor);
  DLManagedTensorVersioned* const exported = core::export_dlpack(tensor.view, tensor.is_read_only, owner);
  exported->flags |= is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0;
  if (is_versioned)
    return capsule_of(exported);
  if ((exported->flags & ~DLPACK_FLAG_BITMASK_IS_COPIED) != 0) {
    exported->deleter(exported);
    throw nb::buffer_error(
        "DLPack before 1.0 cannot say that a tensor is read-only, or has a byte for each narrower element");
  }
  return capsule_of(new DLManagedTensor{exported->dl_tensor, exported, [](DLManagedTensor* self) {
                                          auto* const inner = static_cast<DLManagedTensorVersioned*>(self->manager_ctx);
                                          inner->deleter(inner);
                                          delete self;
                                        }});
}

Tensor make_tensor(nb::handle layout, nb::handle type, nb::handle device) {
  const Placement place{layout};
  const DataType element = type_named(type);
  const Call call{device_named(device)};
  std::optional<Tensor> tensor;
  call.run([&] {
    tensor.emplace(call.allocate({weft::checked_add(place.lowest_offset, place.element_space)}, element),
                   call.device());
  });
  tensor->view = tensor->view.as_strided(place.shape, place.strides, place.offset);
  return *tensor;
}

/// Returns a packed copy, with an element for each value.
Tensor copy_to(nb::handle object, int device) {
  Call call{device};
  const Tensor source = call.take(object, "tensor");
  std::optional<Tensor> copy;
  call.run([&] {
    const DynamicView values = call.elements(source);
    copy.emplace(DynamicTensor{values, device == cpu ? SpaceKind::host : SpaceKind::device}, device);
    core::copy_view(call.executor(), values, copy->view);
  });
  return *copy;
}

/// `__dlpack__`. It copies if it is asked to, or for a consumer on the CPU.
nb::object lend(nb::handle self, nb::handle /*stream*/, nb::handle version, nb::handle device,
                std::optional<bool> copy) {
  const auto& tensor = nb::cast<const Tensor&>(self);
  const bool is_versioned = !version.is_none() && nb::cast<int>(version[0]) >= 1;
  const bool moves = !device.is_none() && !nb::tuple(device).equal(self.attr("__dlpack_device__")());
  if (moves && (copy == false || !nb::tuple(device).equal(nb::make_tuple(static_cast<int>(kDLCPU), 0))))
    throw nb::buffer_error("weft lends a tensor where it is, or a copy on the CPU: call to_device for any other");
  if (moves || copy == true)
    return to_capsule(copy_to(self, moves ? cpu : tensor.device), is_versioned, true);
  return to_capsule(tensor, is_versioned, false);
}

void copy_tensor(nb::handle source, nb::handle destination) {
  Call call;
  const Tensor to = call.take(destination, "destination", Use::write);
  const auto values = call.take_values(source, "source");
  call.run([&] {
    call.write_to(to, [&, from = values()](const DynamicView& view) {
      weft::check(from.shape == view.shape, "copy_tensor: the source has the shape {} and the destination {}",
                  from.shape, view.shape);
      weft::check(!core::is_complex(from.type.value()) || core::is_complex(view.type.value()),
                  "copy_tensor: the source is complex, and the destination is not");
      core::copy_view(call.executor(), from, view);
    });
  });
}

void fill_random(nb::handle object, nb::handle distribution, nb::handle given_seed, nb::handle given_shard) {
  Call call;
  const Tensor tensor = call.take(object, "tensor", Use::write);
  const weft::Seed seed = seed_of(given_seed);
  OwnedShard shard{given_shard};
  const auto fill = [&](const auto& chosen) {
    call.run([&] {
      call.write_to(tensor, [&](const DynamicView& view) {
        core::fill_view_randomly(call.executor(), view, chosen, seed, shard.of(view.shape));
      });
    });
  };
  const std::string kind = own_class_of(distribution);
  if (kind == "Uniform")
    fill(options_from<weft::Uniform>(distribution));
  else if (kind == "Normal")
    fill(options_from<weft::Normal>(distribution));
  else if (kind == "UniformInteger")
    fill(options_from<weft::UniformInteger>(distribution));
  else if (kind == "Bernoulli")
    fill(options_from<weft::Bernoulli>(distribution));
  else if (kind == "EdgeValues")
    fill(options_from<weft::EdgeValues>(distribution));
  else
    refuse_type("distribution", "a Uniform, Normal, UniformInteger, Bernoulli or EdgeValues", distribution);
}

void save_npy(nb::handle path, nb::handle object) {
  const auto name = nb::cast<nb::bytes>(call_python("os", "fsencode", path));
  const std::string file{name.c_str(), name.size()};
  const Tensor copy = copy_to(object, cpu);
  const DynamicView& view = copy.view;
  const WithoutGil released;
  core::write_npy(file, view.type.value(), view.shape,
                  {view.data<const std::byte>(), static_cast<std::size_t>(view.numel() * view.element_bytes)});
}

template <class T>
Tensor tensor_of_number(nb::handle number, const char* name) {
  const auto value = std::make_shared<T>();
  if (!nb::try_cast(number, *value))
    refuse_type(name, "within 64 bits", number);
  return {
      {reinterpret_cast<Index>(value.get()), sizeof(T), weft::data_type_of<T>, SpaceKind::host, {}, {}}, cpu, value};
}

/// Returns a tensor of no axes for one of Python's own real numbers.
std::optional<Tensor> as_tensor(nb::handle object, const char* name) {
  if (nb::isinstance<nb::bool_>(object))
    return tensor_of_number<bool>(object, name);
  if (nb::isinstance<nb::int_>(object))
    return tensor_of_number<std::int64_t>(object, name);
  return nb::isinstance<nb::float_>(object) ? std::optional{tensor_of_number<double>(object, name)} : std::nullopt;
}

} // namespace

Tensor borrow(nb::handle object, const char* name, Use use) {
  const auto checked = [&](const Tensor& tensor) {
    weft::check(use == Use::read || !tensor.is_read_only, "{} is read-only", name);
    return tensor;
  };
  if (nb::isinstance<Tensor>(object))
    return checked(nb::cast<const Tensor&>(object));
  if (std::optional<Tensor> number = use == Use::read ? as_tensor(object, name) : std::nullopt)
    return *std::move(number);
  const auto lent = nb::cast<nb::tuple>(call_python("weft._exchange", "lend", object, name, use == Use::write));
  const std::shared_ptr<DLManagedTensorVersioned> managed = consume(lent[0]);
  const DLTensor& given = managed->dl_tensor;
  const std::optional<DataType> type = core::type_from_dlpack(given.dtype);
  if (!type)
    refuse_type(name, "of a type that weft has", object.attr("dtype"));

  const DLDeviceType kind = given.device.device_type;
  const bool is_on_host = kind == kDLCPU || kind == kDLCUDAHost || kind == kDLROCMHost;
  weft::check(is_on_host || !weft::Gpu::is_emulated || kind == kDLExtDev,
              "{} is on a GPU, but weft was built for none: install it again with WEFT_PLATFORM=nvidia or amd", name);
  const bool is_packed = given.dtype.bits < 8 && (managed->flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) == 0;
  DynamicView wanted = core::packed_model(std::vector<Index>(given.ndim), is_packed ? DataType::uint8 : *type);
  wanted.space = is_on_host ? SpaceKind::host : kind == kDLCUDAManaged ? SpaceKind::managed : SpaceKind::device;

  Tensor tensor{{}, is_on_host ? cpu : given.device.device_id, managed};
  const auto scope = device_scope(tensor);
  tensor.view = core::read_dlpack(managed.get(), wanted, true);
  weft::check(given.data != nullptr || tensor.view.numel() == 0, "{} has no memory of its own", name);
  weft::check(tensor.view.address % wanted.element_bytes == 0 || tensor.view.numel() == 0,
              "{} is not aligned to the size of its elements", name);
  tensor.packed = is_packed ? type : std::nullopt;
  tensor.is_read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  weft::check(use == Use::read || (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) == 0,
              "{} cannot be written, since its library lends only a copy", name);
  tensor.library = nb::cast<std::string>(lent[1]);
  if (!lent[2].is_none())
    tensor.view.type = type_named(lent[2]);
  return checked(tensor);
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def(
          "__init__",
          [](Tensor* self, nb::handle layout, nb::handle type, nb::handle device) {
            new (self) Tensor{make_tensor(layout, type, device)};
          },
          "shape"_a, "dtype"_a = "float32", "device"_a = "cpu")
      .def_prop_ro("shape", [](const Tensor& tensor) { return tuple_of(tensor.view.shape); })
      .def_prop_ro("_value_shape", [](const Tensor& tensor) { return tuple_of(value_shape(tensor)); })
      .def_prop_ro("_element_bytes", [](const Tensor& tensor) { return tensor.view.element_bytes; })
      .def_ro("_is_read_only", &Tensor::is_read_only)
      .def_prop_ro("strides", [](const Tensor& tensor) { return tuple_of(tensor.view.strides); })
      .def_prop_ro("dtype",
                   [](const Tensor& tensor) { return to_string(tensor.packed.value_or(tensor.view.type.value())); })
      .def_prop_ro("device",
                   [](const Tensor& tensor) {
                     return tensor.device == cpu
                                ? "cpu"
                                : core::message("{}:{}", {weft::Gpu::is_emulated ? "gpu" : "cuda", tensor.device});
                   })
      .def("data_ptr", [](const Tensor& tensor) { return tensor.view.address; })
      .def("_repeated",
           [](Tensor number, const std::vector<Index>& shape) {
             number.view = number.view.as_strided(shape, std::vector<Index>(shape.size()));
             return number;
           })
      .def("_for_numpy",
           [](Tensor tensor, bool as_bits) {
             if (as_bits)
               tensor.view.type = tensor.view.element_bytes == 1 ? DataType::uint8 : DataType::uint16;
             tensor.may_lend_reversed = true;
             return tensor;
           })
      .def("__array__",
           [](nb::handle self, const nb::args& arguments, const nb::kwargs& keywords) {
             return call_python("weft._exchange", "to_numpy", self, *arguments, **keywords);
           })
      .def("__repr__",
           [](nb::handle self) {
             return nb::str("weft.Tensor({}, {!r}, {!r})")
                 .format(self.attr("shape"), self.attr("dtype"), self.attr("device"));
           })
      .def("__dlpack_device__",
           [](const Tensor& tensor) {
             const auto scope = device_scope(tensor);
             const DLDevice device = core::dlpack_device(tensor.view.space);
             return nb::make_tuple(static_cast<int>(device.device_type), device.device_id);
           })
      .def("__dlpack__", lend, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none());

  module.def(
      "borrow", [](nb::handle object, const char* name) { return borrow(object, name); }, "tensor"_a.none(), "name"_a);
  module.def("to_host", [](nb::handle object) { return copy_to(object, cpu); }, "tensor"_a.none());
  module.def(
      "to_device", [](nb::handle object, nb::handle device) { return copy_to(object, device_named(device)); },
      "tensor"_a.none(), "device"_a = "gpu");
  module.def("copy_tensor", copy_tensor, "source"_a.none(), "destination"_a.none());
  module.def("fill_random", fill_random, "tensor"_a.none(), "distribution"_a.none(), "seed"_a.none(),
             "shard"_a = nb::none());
  module.def("save_npy", save_npy, "path"_a, "tensor"_a.none());
}

} // namespace binding
