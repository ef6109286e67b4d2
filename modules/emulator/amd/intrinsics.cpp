#include "amd/intrinsics.hpp"

#include <algorithm>
#include <bit>
#include <optional>

namespace weft::machine {
namespace {

using ir::Body, ir::Value;
using Words = std::vector<std::string>;

bool is_among(std::string_view name, std::initializer_list<std::string_view> families) {
  return std::ranges::any_of(families, [&](std::string_view family) {
    return name.starts_with(family) && (name.size() == family.size() || name[family.size()] == '.');
  });
}

/// They only concern the timing. The machine's loads have arrived when their instruction ends.
bool is_hint(std::string_view name) {
  return is_among(name, {"amdgcn.s.waitcnt", "amdgcn.s.setprio", "amdgcn.s.sleep", "amdgcn.s.nop", "amdgcn.sched",
                         "amdgcn.iglp.opt", "amdgcn.wave.barrier", "prefetch"});
}

/// A resource has the base in its first 48 bits, and the size in its third word.
class Buffer {
public:
  Buffer(Body& body, const Value& resource, const Value& offset, const Value& scalar_offset, int bytes) {
    const Words words = body.to_words(resource);
    const auto wide = [&](const std::string& word) { return body.compute("zext i32 {} to i64", word); };
    const std::string high = body.compute("shl i64 {}, 32", wide(body.compute("and i32 {}, 65535", words[1])));
    const std::string base = body.compute("or i64 {}, {}", high, wide(words[0]));
    const std::string start = body.compute("add i64 {}, {}", base, wide(scalar_offset.name));
    address = {"i64", body.compute("add i64 {}, {}", start, wide(offset.name))};
    is_in_range = {"i1", body.compute("icmp ult i32 {}, {}", offset.name, words[2])};
    const std::string room = body.compute("sub i32 {}, {}", words[2], offset.name);
    const Value is_cut{
        "i1", body.compute("and i1 {}, {}", is_in_range.name, body.compute("icmp ult i32 {}, {}", room, bytes))};
    body.assemble("@$0 amd.buffer_access_across_its_end;", 0, {{'b', is_cut}});
  }

  Value address, is_in_range;
};

class StandIn {
public:
  StandIn(std::string name, std::string result_type, const std::vector<std::string>& parameter_types)
      : name_{std::move(name)}, result_type_{std::move(result_type)} {
    for (const std::string& type : parameter_types)
      parameters_.push_back({type, std::format("%p{}", parameters_.size())});
  }

  std::string definition() {
    const Words results = write_body();
    std::span<const std::string> rest = results;
    body_.add(result_type_ == "void" ? "ret void"
                                     : std::format("ret {} {}", result_type_, body_.from_words(result_type_, rest)));
    std::string list;
    for (const auto& [type, name] : parameters_)
      list += std::format("{}{} {}", list.empty() ? "" : ", ", type, name);
    return std::format("define internal {} @amd.{}({}) alwaysinline convergent {{\n{}}}\n", result_type_, name_, list,
                       body_.text());
  }

private:
  Words write_body() {
    if (is_hint(name_))
      return {};
    // It only counts waves, so it is not aligned: in a ping-pong schedule, half of them are one barrier behind.
    if (name_ == "amdgcn.s.barrier")
      return body_.assemble("barrier.sync 0;", 0, {});
    if (is_among(name_, {"amdgcn.workitem.id", "amdgcn.workgroup.id"}))
      return body_.assemble(
          std::format("mov.u32 $0, %{}.{};", ir::contains(name_, "item") ? "tid" : "ctaid", name_.back()), 1, {});
    if (is_among(name_, {"amdgcn.make.buffer.rsrc"}))
      return make_resource();
    if (is_among(name_, {"amdgcn.raw.ptr.buffer", "amdgcn.raw.buffer"}))
      if (std::optional<Words> results = access_buffer(name_.substr(name_.find("buffer.") + 7)))
        return *results;
    return leave_to_decoder();
  }

  Words leave_to_decoder() {
    std::vector<std::pair<char, Value>> inputs;
    for (const Value& parameter : parameters_)
      for (const std::string& word : body_.to_words(parameter))
        inputs.emplace_back('r', Value{"i32", word});
    std::string modifier = name_.substr(name_.starts_with("amdgcn.") ? 7 : 0);
    std::ranges::replace(modifier, '.', '_');
    const int results = ir::words_in(result_type_);
    const auto list = [](int first, int count) {
      return count == 0 ? "_" : "{" + ir::placeholders(first, count) + "}";
    };
    return body_.assemble(std::format("amd{}.{} {}, {};", name_.starts_with("amdgcn.") ? "" : ".llvm", modifier,
                                      list(0, results), list(results, static_cast<int>(inputs.size()))),
                          results, inputs);
  }

  Words make_resource() {
    const Words base = body_.to_words(parameters_[0]);
    const std::string stride = body_.compute("shl i32 {}, 16", body_.to_words(parameters_[1])[0]);
    return {base[0], body_.compute("or i32 {}, {}", base[1], stride), body_.to_words(parameters_[2])[0],
            parameters_[3].name};
  }

  /// Out of range, a load gives zeros, and nothing is written.
  std::optional<Words> access_buffer(std::string_view operation) {
    const std::size_t operands = operation.starts_with("load") ? 0 : operation.starts_with("atomic.cmpswap") ? 2 : 1;
    const int bits = ir::bits_in(operands == 0 ? result_type_ : parameters_[0].type);
    if (parameters_.size() != operands + 4 || ir::contains(operation, "format") || !std::has_single_bit<unsigned>(bits))
      return std::nullopt;
    const Buffer buffer{body_, parameters_[operands], parameters_[operands + 1], parameters_[operands + 2], bits / 8};
    if (operation.starts_with("atomic."))
      return update(buffer, operation.substr(7, operation.find('.', 7) - 7));

    const int count = (bits + 31) / 32;
    const std::string type = count > 1 ? std::format("v{}.b32", count) : std::format("u{}", bits);
    const std::string values = "{" + ir::placeholders(operands == 0 ? 0 : 2, count) + "}";
    std::vector<std::pair<char, Value>> inputs{{'b', buffer.is_in_range}, {'l', buffer.address}};
    if (operands == 0) {
      std::string zeros;
      for (int index = 0; index < count; ++index)
        zeros += std::format("mov.b32 ${}, 0; ", index);
      return body_.assemble(std::format("{}@${} ld.global.{} {}, [${}];", zeros, count, type, values, count + 1), count,
                            inputs);
    }
    for (const std::string& word : body_.to_words(parameters_[0]))
      inputs.emplace_back('r', Value{"i32", word});
    return body_.assemble(std::format("@$0 st.global.{} [$1], {};", type, values), 0, inputs);
  }

  std::optional<Words> update(const Buffer& buffer, std::string_view operation) {
    if (!is_among(operation, {"add", "sub", "and", "or", "xor", "umin", "umax", "smin", "smax", "fadd", "fmin", "fmax",
                              "swap", "cmpswap"}))
      return std::nullopt;
    const auto& [type, value] = parameters_[0];
    const std::string pointer = body_.compute("inttoptr i64 {} to ptr addrspace(1)", buffer.address.name);
    body_.add("br label %test\ntest:");
    body_.add(std::format("br i1 {}, label %update, label %end\nupdate:", buffer.is_in_range.name));
    const std::string_view own = operation == "swap" ? "xchg" : operation.substr(operation.starts_with("sm") ? 1 : 0);
    const std::string old =
        operation == "cmpswap"
            ? body_.compute("extractvalue {{{}, i1}} {}, 0", type,
                            body_.compute("cmpxchg ptr addrspace(1) {0}, {1} {2}, {1} {3} monotonic monotonic", pointer,
                                          type, parameters_[1].name, value))
            : body_.compute("atomicrmw {} ptr addrspace(1) {}, {} {} monotonic", own, pointer, type, value);
    body_.add("br label %end\nend:");
    return body_.to_words({type, body_.compute("phi {} [{}, %update], [zeroinitializer, %test]", type, old)});
  }

  std::string name_, result_type_;
  std::vector<Value> parameters_;
  Body body_;
};

} // namespace

bool is_portable_intrinsic(std::string_view name) {
  return is_among(name, {"abs",          "assume",  "bitreverse", "bswap",    "ceil",       "copysign",
                         "ctlz",         "ctpop",   "cttz",       "dbg",      "expect",     "experimental.noalias",
                         "fabs",         "floor",   "fma",        "fmuladd",  "fptosi.sat", "fptoui.sat",
                         "fshl",         "fshr",    "is.fpclass", "lifetime", "maximum",    "maxnum",
                         "memcpy",       "memmove", "memset",     "minimum",  "minnum",     "nearbyint",
                         "rint",         "round",   "roundeven",  "sadd",     "scmp",       "smax",
                         "smin",         "smul",    "sqrt",       "ssub",     "trap",       "trunc",
                         "uadd",         "ucmp",    "umax",       "umin",     "umul",       "usub",
                         "vector.reduce"});
}

std::string stand_in_for(const std::string& name, const std::string& result_type,
                         const std::vector<std::string>& parameter_types) {
  return StandIn{name, result_type, parameter_types}.definition();
}

} // namespace weft::machine
