// The PTX machine, for weft/_launching.py. It is an extension of its own, since it needs AVX2, and the rest does not.
#include "amd/retarget.hpp"
#include "direct/direct_launch.hpp"
#include "machine/tensor_map.hpp"

#include <magic_enum/magic_enum.hpp>
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <format>

namespace {

namespace nb = nanobind;
using namespace nb::literals;
using namespace weft::machine;

std::string string_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void make_view(View* self, std::string name, std::uint64_t address, std::uint32_t element_bytes,
               std::vector<std::int64_t> shape, const std::vector<std::int64_t>& strides, bool is_read_only,
               const nb::bytes& unwritten) {
  new (self) View{std::move(name), address, element_bytes, std::move(shape), strides};
  self->is_read_only = is_read_only;
  self->unwritten = string_of(unwritten);
}

/// Returns the type and the size of each.
std::vector<std::pair<std::string_view, std::uint64_t>> parameters_of(Program& program, std::string_view symbol) {
  std::vector<std::pair<std::string_view, std::uint64_t>> parameters;
  for (const Variable& parameter : program.kernel(symbol).entry->text->parameters)
    parameters.emplace_back(magic_enum::enum_name(parameter.type), parameter.bytes);
  return parameters;
}

/// The axes go from the outermost to the innermost, and the strides count elements.
nb::bytes encode_tensor_map(std::uint64_t address, std::uint8_t element, const std::vector<std::uint64_t>& shape,
                            const std::vector<std::uint64_t>& strides, const std::vector<std::uint16_t>& box,
                            std::uint8_t swizzle, bool fills_with_nan) {
  const std::size_t rank = shape.size();
  if (rank - 1 >= TensorMap::most_axes || strides.size() != rank || box.size() != rank || strides.back() != 1 ||
      TensorMap::Element{element} > TensorMap::Element::tf32_ftz)
    throw std::invalid_argument{"a tensor descriptor needs 1 to 5 axes, a last stride of 1, and one of Hopper's types"};
  TensorMap map{};
  map.address = address;
  map.element = TensorMap::Element{element};
  map.last_axis = static_cast<std::uint8_t>(rank - 1);
  map.swizzle = swizzle;
  map.fills_with_nan = fills_with_nan ? 1 : 0;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (!std::in_range<std::uint32_t>(shape[rank - 1 - axis] - 1))
      throw std::invalid_argument{"a tensor descriptor needs lengths from 1 to 2^32"};
    map.last_indices[axis] = static_cast<std::uint32_t>(shape[rank - 1 - axis] - 1);
    map.box[axis] = box[rank - 1 - axis];
    map.steps[axis] = 1;
    if (axis > 0)
      map.strides[axis - 1] = strides[rank - 1 - axis] * bytes_of(map.type());
  }
  if (const std::string_view flaw = map.flaw(); !flaw.empty())
    throw std::invalid_argument{std::format("a card would refuse the tensor descriptor: {}", flaw)};
  return nb::bytes{&map, sizeof map};
}

void make_launch(DirectLaunch* self, Program& program, std::string kernel,
                 const std::vector<std::pair<nb::bytes, std::optional<View>>>& arguments,
                 std::function<std::optional<View>(std::uint64_t)> buffer_around, Triple grid, Triple block,
                 std::optional<Triple> cluster, std::uint32_t shared_bytes, bool is_cooperative, bool keeps_results,
                 bool is_triton, std::optional<std::pair<int, int>> capacity) {
  DirectRequest request{.kernel = std::move(kernel),
                        .grid = grid,
                        .block = block,
                        .cluster = cluster,
                        .shared_bytes = shared_bytes,
                        .is_cooperative = is_cooperative,
                        .keeps_results = keeps_results,
                        .dialect = is_triton ? Dialect::triton : Dialect::cuda,
                        .capacity = capacity ? Capacity{capacity->first, capacity->second} : Capacity{},
                        .buffer_around = std::move(buffer_around)};
  for (const auto& [bytes, view] : arguments)
    request.arguments.push_back({string_of(bytes), view});
  new (self) DirectLaunch{program, std::move(request)};
}

} // namespace

NB_MODULE(_machine, module) { // NOLINT: the macro's own code
  nb::set_leak_warnings(false);
  const nb::exception<CodeError> code_error{module, "CodeError", PyExc_ValueError};
  module.attr("kilohertz") = Card::kilohertz;
  module.def("retarget_to_ptx", retarget_to_ptx);
  module.def("encode_tensor_map", encode_tensor_map);
  nb::class_<View>(module, "View").def("__init__", make_view);
  nb::class_<Program>(module, "Program")
      .def(nb::init<std::string>())
      .def("kernel_names", &Program::kernel_names)
      .def("parameters_of", parameters_of)
      .def("target_of", &Program::target_of)
      .def("bytes_of", [](Program& program, std::string_view variable) {
        const std::span<std::byte> bytes = program.bytes_of(variable);
        return nb::steal(
            PyMemoryView_FromMemory(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes), PyBUF_WRITE));
      });
  nb::class_<DirectLaunch>(module, "Launch")
      .def("__init__", make_launch, "program"_a, "kernel"_a, "arguments"_a, "buffer_around"_a, nb::kw_only(), "grid"_a,
           "block"_a, "cluster"_a.none(), "shared_bytes"_a, "is_cooperative"_a, "keeps_results"_a, "is_triton"_a,
           "capacity"_a.none(), nb::keep_alive<1, 2>())
      .def("run", &DirectLaunch::run, nb::call_guard<nb::gil_scoped_release>())
      .def("stop", &DirectLaunch::stop)
      .def("share_done", &DirectLaunch::share_done);
}
