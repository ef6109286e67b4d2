#include "options.hpp"

namespace binding {
namespace {

using namespace nb::literals;

/// Returns the fields of Python's `QuantFormat`.
nb::dict fields_of(const weft::QuantFormat<void>& format, DataType scale) {
  nb::dict fields = python_fields(format);
  fields["scale"] = python_value(scale);
  return fields;
}

template <class Scale>
nb::dict fields_of(const weft::QuantFormat<Scale>& format) {
  return fields_of(format.template with_scales<void>(), weft::data_type_of<Scale>);
}

/// A format, and what belongs to one tensor of it.
struct Request {
  Request(nb::handle given, const nb::kwargs& keywords) {
    if (own_class_of(given) != "QuantFormat")
      refuse_type("format", "a QuantFormat", given);
    Fields{given}.read("scale", scale).read_all(format).finish();
    Fields{keywords}.read_all(options).finish();
  }

  [[nodiscard]] bool lacks_global_scale() const {
    return format.rule == weft::ScaleRule::two_level && !options.global_scale;
  }

  [[nodiscard]] core::DynamicQuantized plan(const std::vector<Index>& shape) const {
    return core::plan_quantized(format, scale, core::packed_model(shape, DataType::uint8).shape, options);
  }

  weft::QuantFormat<void> format;
  DataType scale = DataType::float32;
  weft::QuantOptions options;
};

QuantizedTensor adopt(core::DynamicQuantized parts, const std::vector<Tensor>& owners) {
  core::adopt_parts(parts, owners[0].view, owners[1].view,
                    owners.size() > 2 ? std::optional{owners[2].view} : std::nullopt);
  return {parts, owners};
}

QuantizedTensor quantize(nb::handle object, nb::handle format, const nb::kwargs& keywords) {
  Request request{format, keywords};
  Call call;
  const auto operand = call.take_operand(object, "tensor");
  std::optional<QuantizedTensor> result;
  call.run([&] {
    const DynamicView values = operand().values.value();
    if (request.lacks_global_scale())
      request.options.global_scale = core::find_global_scale(call.executor(), values, request.plan(values.shape));
    const core::DynamicQuantized planned = request.plan(values.shape);
    std::vector<Tensor> owners;
    for (const DynamicView* const part : {&planned.codes, &planned.scales, &planned.zero_points})
      if (part != &planned.zero_points || request.format.rule == weft::ScaleRule::min_max)
        owners.emplace_back(call.allocate(part->shape, part->type.value()), call.device()).view.strides = part->strides;
    result = adopt(planned, owners);
    core::quantize_view(call.executor(), values, result->parts);
  });
  return result.value();
}

QuantizedTensor quantized_view(nb::handle format, const std::vector<Index>& shape, nb::handle codes, nb::handle scales,
                               nb::handle zero_points, const nb::kwargs& keywords) {
  const Request request{format, keywords};
  weft::check(!request.lacks_global_scale(), "the rule two_level needs a global_scale");
  std::vector owners{borrow(codes, "codes"), borrow(scales, "scales")};
  if (!zero_points.is_none())
    owners.push_back(borrow(zero_points, "zero_points"));
  for (const Tensor& part : owners)
    weft::check(part.device == owners[0].device, "the codes, scales and zero_points must be on one device");
  return adopt(request.plan(shape), owners);
}

} // namespace

void bind_quantize(nb::module_& module) {
  const auto part = [](std::size_t number, DynamicView core::DynamicQuantized::* view) {
    return [=](const QuantizedTensor& tensor) {
      if (number >= tensor.owners.size())
        return std::optional<Tensor>{};
      const Tensor& owner = tensor.owners[number];
      Tensor lent{tensor.parts.*view, owner.device, owner.owner};
      lent.is_read_only = owner.is_read_only;
      return std::optional{lent};
    };
  };
  nb::class_<QuantizedTensor>(module, "QuantizedTensor")
      .def_prop_ro("shape", [](const QuantizedTensor& tensor) { return tuple_of(tensor.parts.shape); })
      .def_prop_ro("axis", [](const QuantizedTensor& tensor) { return tensor.parts.axis; })
      .def_prop_ro("global_scale", [](const QuantizedTensor& tensor) { return tensor.parts.global_scale; })
      .def_prop_ro("format",
                   [](const QuantizedTensor& tensor) {
                     return call_python("weft", "QuantFormat",
                                        **fields_of(tensor.parts.format, tensor.parts.scales.type.value()));
                   })
      .def_prop_ro("codes", part(0, &core::DynamicQuantized::codes))
      .def_prop_ro("scales", part(1, &core::DynamicQuantized::scales))
      .def_prop_ro("zero_points", part(2, &core::DynamicQuantized::zero_points))
      .def("transpose", [](const QuantizedTensor& tensor) {
        weft::check(tensor.parts.shape.size() >= 2, "transpose needs two axes");
        return QuantizedTensor{core::transposed(tensor.parts), tensor.owners};
      });
  module.def("quantize", quantize, "tensor"_a.none(), "format"_a.none(), "options"_a);
  module.def("quantized_view", quantized_view, "format"_a.none(), "shape"_a, "codes"_a.none(), "scales"_a.none(),
             "zero_points"_a = nb::none(), "options"_a);

  nb::dict formats;
  formats["mxfp8"] = fields_of(weft::mxfp8);
  formats["mxfp8_e5m2"] = fields_of(weft::mxfp8_e5m2);
  formats["mxfp6"] = fields_of(weft::mxfp6);
  formats["mxfp6_e3m2"] = fields_of(weft::mxfp6_e3m2);
  formats["mxfp4"] = fields_of(weft::mxfp4);
  formats["mxint8"] = fields_of(weft::mxint8);
  formats["nvfp4"] = fields_of(weft::nvfp4);
  formats["fp8_per_tensor"] = fields_of(weft::fp8_per_tensor);
  formats["fp8_per_row"] = fields_of(weft::fp8_per_row);
  formats["fp8_1x128"] = fields_of(weft::fp8_1x128);
  formats["fp8_128x128"] = fields_of(weft::fp8_128x128);
  formats["int4_asymmetric"] = fields_of(weft::int4_asymmetric);
  formats["int4_symmetric"] = fields_of(weft::int4_symmetric);
  module.attr("formats") = formats;
}

} // namespace binding
