#include "amd/intrinsics.hpp"

#include "amd/buffers.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <regex>

namespace weft::machine {
namespace {

using ir::Body, ir::Value;
using Words = std::vector<std::string>;

bool is_among(std::string_view name, std::initializer_list<std::string_view> families) {
  return std::ranges::any_of(families, [&](std::string_view family) {
    return name.starts_with(family) && (name.size() == family.size() || name[family.size()] == '.');
  });
}

/// They only concern the timing, or the compiler.
bool is_hint(std::string_view name) {
  return is_among(name, {"amdgcn.s.setprio", "amdgcn.s.sleep", "amdgcn.s.nop", "amdgcn.sched", "amdgcn.iglp.opt",
                         "amdgcn.wave.barrier", "amdgcn.s.dcache", "amdgcn.s.incperflevel", "amdgcn.s.decperflevel",
                         "amdgcn.s.ttracedata", "amdgcn.s.prefetch", "amdgcn.unreachable", "prefetch"});
}

/// Those that are one statement of PTX, with words for their results. The wall clock counts at 100 MHz.
std::optional<std::string_view> as_ptx(std::string_view name) {
  constexpr std::string_view clock = "{ .reg .b64 t; mov.u64 t, %clock64; mov.b64 {$0, $1}, t; }";
  constexpr std::string_view wall_clock =
      "{ .reg .b64 t; mov.u64 t, %globaltimer; div.u64 t, t, 10; mov.b64 {$0, $1}, t; }";
  // A barrier only counts waves, so it is not aligned: in a ping-pong schedule, half of them are one barrier behind.
  static const std::map<std::string_view, std::string_view> all{{"amdgcn.s.barrier", "barrier.sync 0;"},
                                                                {"amdgcn.s.endpgm", "exit;"},
                                                                {"amdgcn.endpgm", "exit;"},
                                                                {"amdgcn.s.getreg", "mov.u32 $0, 0;"},
                                                                {"amdgcn.s.memtime", clock},
                                                                {"readcyclecounter", clock},
                                                                {"amdgcn.s.memrealtime", wall_clock},
                                                                {"amdgcn.s.sendmsg.rtn.i64", wall_clock},
                                                                {"readsteadycounter", wall_clock},
                                                                {"debugtrap", "trap;"},
                                                                {"ubsantrap", "trap;"}};
  const auto found = all.find(name);
  return found != all.end() ? std::optional{found->second} : std::nullopt;
}

class StandIn {
public:
  StandIn(std::string name, std::string result_type, const std::vector<std::string>& parameter_types,
          const AmdTarget& target)
      : name_{std::move(name)}, result_type_{std::move(result_type)}, target_{target} {
    for (const std::string& type : parameter_types)
      parameters_.push_back({type, std::format("%p{}", parameters_.size())});
  }

  std::string definition() { return body_.definition("amd." + name_, parameters_, result_type_, write_body()); }

private:
  Words write_body() {
    if (is_hint(name_))
      return {};
    if (const std::optional<std::string_view> code = as_ptx(name_))
      return body_.assemble(*code, ir::words_in(result_type_), {});
    if (name_ == "amdgcn.s.waitcnt")
      return await_counters(body_, parameters_[0].name, target_), Words{};
    if (name_ == "amdgcn.wavefrontsize")
      return {std::to_string(target_.lanes)};
    if (is_among(name_, {"amdgcn.workitem.id", "amdgcn.workgroup.id"}))
      return body_.assemble(
          std::format("mov.u32 $0, %{}.{};", ir::contains(name_, "item") ? "tid" : "ctaid", name_.back()), 1, {});
    if (is_among(name_, {"amdgcn.is.shared", "amdgcn.is.private"}))
      return body_.assemble(std::format("{{ .reg .pred is; isspacep.{} is, $1; selp.b32 $0, 1, 0, is; }}",
                                        name_.ends_with("shared") ? "shared" : "local"),
                            1, {{'l', parameters_[0]}});
    if (is_among(name_, {"amdgcn.make.buffer.rsrc"}))
      return make_resource();
    std::optional<Words> results;
    if (is_among(name_, {"amdgcn.global.load.lds", "amdgcn.load.to.lds"}) && parameters_[0].type.starts_with("ptr"))
      results = load_from_pointer_to_lds();
    else if (is_among(name_, {"amdgcn.raw.ptr.buffer", "amdgcn.raw.buffer"}))
      results = access_buffer(name_.substr(name_.find("buffer.") + 7));
    return results ? (count(body_, target_), *results) : leave_to_decoder();
  }

  /// LLVM's own functions take vectors too, element by element.
  Words leave_to_decoder() {
    if (name_.starts_with("amdgcn.") || !result_type_.starts_with('<'))
      return leave_to_decoder(name_, parameters_, result_type_);
    const auto element_of = [](const std::string& type) {
      return type.substr(type.find(" x ") + 3, type.size() - type.find(" x ") - 4);
    };
    const std::string scalar_name = std::regex_replace(name_, std::regex{R"(\.v\d+)"}, ".");
    const std::string element = element_of(result_type_);
    std::string vector = "poison";
    for (int index = 0; index < std::stoi(result_type_.substr(1)); ++index) {
      std::vector<Value> scalars = parameters_;
      for (Value& scalar : scalars)
        if (scalar.type.starts_with('<'))
          scalar = {element_of(scalar.type),
                    body_.compute("extractelement {} {}, i32 {}", scalar.type, scalar.name, index)};
      const Words words = leave_to_decoder(scalar_name, scalars, element);
      std::span<const std::string> rest = words;
      vector = body_.compute("insertelement {} {}, {} {}, i32 {}", result_type_, vector, element,
                             body_.from_words(element, rest), index);
    }
    return body_.to_words({result_type_, vector});
  }

  Words leave_to_decoder(const std::string& name, const std::vector<Value>& parameters,
                         const std::string& result_type) {
    std::vector<std::pair<char, Value>> inputs;
    for (const Value& parameter : parameters)
      for (const std::string& word : body_.to_words(parameter))
        inputs.emplace_back('r', Value{"i32", word});
    std::string modifier = name.substr(name.starts_with("amdgcn.") ? 7 : 0);
    std::ranges::replace(modifier, '.', '_');
    const int results = ir::words_in(result_type);
    const auto list = [](int first, int count) {
      return count == 0 ? "_" : "{" + ir::placeholders(first, count) + "}";
    };
    return body_.assemble(std::format("amd{}.{} {}, {};", name.starts_with("amdgcn.") ? "" : ".llvm", modifier,
                                      list(0, results), list(results, static_cast<int>(inputs.size()))),
                          results, inputs);
  }

  Words make_resource() {
    const Words base = body_.to_words(parameters_[0]);
    const std::string stride = body_.compute("shl i32 {}, 16", body_.to_words(parameters_[1])[0]);
    return {base[0], body_.compute("or i32 {}, {}", base[1], stride), body_.to_words(parameters_[2])[0],
            parameters_[3].name};
  }

  /// Its pointer and its size come one after the other.
  std::string lds_address(std::size_t pointer, const Value& offset) {
    body_.assemble("@$0 amd.load_to_lds_of_that_size;", 0,
                   {{'b', {"i1", body_.compute("icmp ne i32 {}, 4", parameters_[pointer + 1].name)}}});
    return body_.compute("add i32 {}, {}", body_.to_words(parameters_[pointer])[0], offset.name);
  }

  Words load_from_pointer_to_lds() {
    const std::string start = body_.compute("ptrtoint {} {} to i64", parameters_[0].type, parameters_[0].name);
    const std::string address =
        body_.compute("add i64 {}, {}", start, body_.compute("sext i32 {} to i64", parameters_[3].name));
    load_to_lds(body_, lds_address(1, parameters_[3]), address, "true");
    return {};
  }

  std::optional<Words> access_buffer(std::string_view operation) {
    if (operation == "load.lds") {
      const std::string offset = body_.compute("add i32 {}, {}", parameters_[3].name, parameters_[5].name);
      Buffer{body_, parameters_[0], offset, parameters_[4].name}.load_to_lds(lds_address(1, parameters_[5]));
      return Words{};
    }
    const std::size_t operands = operation.starts_with("load") ? 0 : operation.starts_with("atomic.cmpswap") ? 2 : 1;
    const int bytes = ir::bits_in(operands == 0 ? result_type_ : parameters_[0].type) / 8;
    if (parameters_.size() != operands + 4 || ir::contains(operation, "format") || (bytes > 2 && bytes % 4 != 0) ||
        bytes > 16)
      return std::nullopt;
    Buffer buffer{body_, parameters_[operands], parameters_[operands + 1].name, parameters_[operands + 2].name};
    if (operation.starts_with("atomic.")) {
      const std::optional<Value> old = buffer.update(operation.substr(7, operation.find('.', 7) - 7), parameters_);
      return old ? std::optional{body_.to_words(*old)} : std::nullopt;
    }
    if (operands == 0)
      return buffer.load(bytes);
    buffer.store(body_.to_words(parameters_[0]), bytes);
    return Words{};
  }

  std::string name_, result_type_;
  const AmdTarget& target_;
  std::vector<Value> parameters_;
  Body body_;
};

} // namespace

bool is_portable_intrinsic(std::string_view name) {
  return is_among(name, {"abs",
                         "assume",
                         "bitreverse",
                         "bswap",
                         "ceil",
                         "copysign",
                         "ctlz",
                         "ctpop",
                         "cttz",
                         "dbg",
                         "expect",
                         "experimental.noalias",
                         "fabs",
                         "floor",
                         "fma",
                         "fmuladd",
                         "fptosi.sat",
                         "fptoui.sat",
                         "fshl",
                         "fshr",
                         "is.fpclass",
                         "lifetime",
                         "maximum",
                         "maxnum",
                         "memcpy",
                         "memmove",
                         "memset",
                         "minimum",
                         "minnum",
                         "nearbyint",
                         "rint",
                         "round",
                         "roundeven",
                         "sadd",
                         "scmp",
                         "smax",
                         "smin",
                         "smul",
                         "sqrt",
                         "ssub",
                         "trap",
                         "trunc",
                         "uadd",
                         "ucmp",
                         "umax",
                         "umin",
                         "umul",
                         "usub",
                         "vector.reduce",
                         "nvvm",
                         "experimental.constrained",
                         "invariant",
                         "launder",
                         "strip",
                         "ptrmask",
                         "stacksave",
                         "stackrestore",
                         "sideeffect",
                         "donothing",
                         "minimumnum",
                         "maximumnum",
                         "arithmetic.fence",
                         "is.constant",
                         "objectsize"});
}

std::string stand_in_for(const std::string& name, const std::string& result_type,
                         const std::vector<std::string>& parameter_types, const AmdTarget& target) {
  return StandIn{name, result_type, parameter_types, target}.definition();
}

void count(Body& body, const AmdTarget& target) {
  if (target.has_loads_to_lds)
    body.assemble("amd.count_access _, _;", 0, {});
}

void await(Body& body, const std::string& left, const AmdTarget& target) {
  if (target.has_loads_to_lds)
    body.assemble("amd.await_accesses _, {$0};", 0, {{'r', {"i32", left}}});
}

/// gfx942 has that count in bits 0 to 3, and 14 and 15. gfx1100 has no loads to LDS.
void await_counters(Body& body, const std::string& counters, const AmdTarget& target) {
  const std::string high = body.compute("and i32 {}, 48", body.compute("lshr i32 {}, 10", counters));
  await(body, body.compute("or i32 {}, {}", body.compute("and i32 {}, 15", counters), high), target);
}

} // namespace weft::machine
