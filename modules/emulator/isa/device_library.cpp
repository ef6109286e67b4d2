// The functions that PTX declares and the driver supplies: printf, assert, malloc and free.
#include "isa/lanewise.hpp"
#include "machine/access.hpp"

#include <cstdio>
#include <format>

namespace weft::machine {
namespace {

constexpr std::size_t longest_string = 1 << 20;
constexpr int widest_field = 1 << 16;

/// One thread's call.
class Call {
public:
  Call(Wave& wave, const Instruction& instruction, int lane) : wave_{wave}, instruction_{instruction}, lane_{lane} {}

  template <class T>
  [[nodiscard]] T read(uint64_t address) const {
    T value{};
    read_for_use(wave_, instruction_, lane_, address, std::as_writable_bytes(std::span{&value, 1}));
    return value;
  }

  template <class T = uint64_t>
  [[nodiscard]] T argument(std::size_t index) const {
    const Function& function = *wave_.frame->function;
    return read<T>(local_window + wave_.frame->local_base +
                   function.variables[function.text->results.size() + index].offset);
  }

  [[nodiscard]] std::string string_at(uint64_t address, std::size_t most = longest_string) const {
    std::string text;
    for (char next = 0; text.size() < most && (next = read<char>(address + text.size())) != 0;)
      text += next;
    return text;
  }

  void give(uint64_t value) const {
    const Function::Use& result = wave_.frame->function->variables[0];
    const std::size_t bytes = std::min<std::size_t>(result.variable->bytes, sizeof value);
    std::memcpy(wave_.local.data(lane_) + wave_.frame->local_base + result.offset, &value, bytes);
    std::memset(wave_.local.undefined(lane_) + wave_.frame->local_base + result.offset, 0, bytes);
  }

private:
  Wave& wave_;
  const Instruction& instruction_;
  int lane_;
};

class Formatter {
public:
  /// No argument takes fewer than `least_bytes`.
  Formatter(const Call& call, std::size_t least_bytes)
      : call_{call}, next_{call.argument(1)}, least_bytes_{least_bytes} {}

  std::string format(std::string_view rest) {
    std::string text;
    for (std::size_t sign = 0; (sign = rest.find('%')) != std::string_view::npos;) {
      const std::size_t end = rest.find_first_not_of("#0- +.*123456789hlzjt", sign + 1);
      if (end == std::string_view::npos)
        break;
      text += rest.substr(0, sign);
      text += convert(rest.substr(sign, end - sign), rest[end]);
      rest.remove_prefix(end + 1);
    }
    return text += rest;
  }

  int arguments = 0;

private:
  template <class T>
  T take() {
    ++arguments;
    const std::size_t bytes = std::max(sizeof(T), least_bytes_);
    next_ = round_up(next_, bytes) + bytes;
    return call_.read<T>(next_ - bytes);
  }

  template <class T>
  static std::string printed(const std::string& specification, T value) {
    std::string text(
        std::clamp(std::snprintf(nullptr, 0, specification.c_str(), value), 0, static_cast<int>(longest_string)), '\0');
    std::snprintf(text.data(), text.size() + 1, specification.c_str(), value);
    return text;
  }

  std::string convert(std::string_view start, char conversion) {
    const bool is_wide = start.find_first_of("lzjt") != std::string_view::npos;
    std::string specification;
    for (const char next : start)
      if (next == '*')
        specification += std::to_string(std::clamp(take<int>(), -widest_field, widest_field));
      else if (std::string_view{"lzjt"}.find(next) == std::string_view::npos && (next != 'h' || !is_wide))
        specification += next;
    const auto is_among = [&](std::string_view conversions) {
      return conversions.find(conversion) != std::string_view::npos;
    };
    if (is_among("diouxX") && is_wide)
      return printed(specification + "ll" + conversion, take<long long>());
    if (is_among("diouxXc"))
      return printed(specification + conversion, take<int>());
    if (is_among("eEfFgGaA"))
      return printed(specification + conversion, take<double>());
    if (conversion == 'p')
      return printed(specification + conversion, reinterpret_cast<void*>(take<uint64_t>()));
    if (conversion != 's')
      return conversion == '%' ? "%" : std::string{start} + conversion;
    const std::size_t dot = specification.find('.');
    const auto address = take<uint64_t>();
    const std::size_t most =
        dot != std::string::npos ? std::strtoul(&specification[dot + 1], nullptr, 10) : longest_string;
    return printed(specification + conversion, address != 0 ? call_.string_at(address, most).c_str() : "(null)");
  }

  const Call& call_;
  uint64_t next_;
  std::size_t least_bytes_;
};

template <std::size_t LeastBytes>
void print(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const Call call{wave, instruction, lane};
    Formatter formatter{call, LeastBytes};
    const std::string text = formatter.format(call.string_at(call.argument(0)));
    if (wave.core().keeps_results())
      std::fwrite(text.data(), 1, text.size(), stdout);
    call.give(formatter.arguments);
  }
}

void fail_assertion(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const Call call{wave, instruction, first_lane(lanes)};
  wave.fail(Fault::assertion, "failed assertion", instruction, first_lane(lanes), "asserts it",
            call.string_at(call.argument(0)));
}

void allocate(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  Launch& launch = wave.launch();
  for (const int lane : LanesOf{lanes}) {
    const Call call{wave, instruction, lane};
    const uint64_t bytes = call.argument(0);
    const std::scoped_lock lock{launch.mutex};
    const uint64_t in_use = launch.memory->bytes_in_use(launch.device, MemoryKind::heap) - wave.core().freed_heap_bytes;
    Allocation* const allocation =
        bytes <= launch.heap_bytes - std::min(in_use, launch.heap_bytes)
            ? launch.memory->allocate(MemoryKind::heap, bytes, launch.device, "a kernel's malloc")
            : nullptr;
    if (allocation != nullptr && wave.core().is_trial())
      wave.core().trial_allocations.push_back(allocation);
    call.give(allocation != nullptr ? allocation->address : 0);
  }
}

void deallocate(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  Launch& launch = wave.launch();
  for (const int lane : LanesOf{lanes}) {
    const uint64_t address = Call{wave, instruction, lane}.argument(0);
    const std::scoped_lock lock{launch.mutex};
    auto* const allocation = const_cast<Allocation*>(launch.memory->nearest(address));
    if (address == 0)
      continue;
    if (allocation == nullptr || allocation->address != address || allocation->kind != MemoryKind::heap ||
        allocation->data == nullptr || wave.core().pages.is_shut(*allocation))
      wave.fail(Fault::illegal_address, "bad free", instruction, lane,
                "frees it, and it is no live block from a kernel's malloc,", describe_address(wave, address));
    wave.core().pages.shut(*allocation);
    wave.core().freed_heap_bytes += allocation->bytes;
    if (!wave.core().is_trial())
      launch.freed_by_kernel.insert(allocation);
  }
}

} // namespace

Instruction device_library_function(Function& function) {
  using Signature = std::tuple<std::string_view, std::size_t, std::size_t>; // with the counts of results and parameters
  const std::map<Signature, Handler> library = {{{"vprintf", 1, 2}, print<4>},
                                                {{"weft_print_words", 1, 2}, print<8>},
                                                {{"__ockl_dm_alloc", 1, 1}, allocate},
                                                {{"__ockl_dm_dealloc", 0, 1}, deallocate},
                                                {{"__assertfail", 0, 5}, fail_assertion},
                                                {{"malloc", 1, 1}, allocate},
                                                {{"free", 0, 1}, deallocate}};
  const FunctionText& text = *function.text;
  const auto found = library.find({text.name, text.results.size(), text.parameters.size()});
  Instruction instruction;
  instruction.execute = found != library.end() ? found->second : fail_by_name;
  instruction.text = function.problems.emplace_back(
      text.name.find("cuda") != std::string_view::npos
          ? std::format("{}, which is dynamic parallelism", text.name)
          : std::format("the function {}, which its module does not define", source_name(text.name)));
  return instruction;
}

} // namespace weft::machine
