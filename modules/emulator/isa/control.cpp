// Branches, calls, traps and clocks, and the table of all opcodes.
#include "check/dependent_launches.hpp"
#include "isa/lanewise.hpp"
#include "machine/core.hpp"

#include <format>

namespace weft::machine {
namespace {

void decode_branch(Decoder& decoder) {
  decoder.take("uni");
  const uint32_t target = decoder.label(decoder.operand().name);
  Instruction& instruction = decoder.emit(nullptr, {}, {});
  instruction.flow = Flow::branch;
  instruction.target = target;
}

void decode_indexed_branch(Decoder& decoder) {
  Decoder::require(decoder.take("idx"));
  decoder.take("uni");
  Instruction& instruction = decoder.emit(nullptr, {}, {decoder.input(Type::u32)});
  instruction.flow = Flow::indexed_branch;
  instruction.table = decoder.branch_table(decoder.operand().name);
}

void decode_call(Decoder& decoder) {
  decoder.take("uni");
  std::vector<uint32_t> table{0};
  const auto take_variables = [&] {
    if (decoder.has_operand() && decoder.peek().kind == Operand::Kind::list)
      for (const Operand& item : decoder.operand().items) {
        table.push_back(decoder.variable(item));
        Decoder::require(decoder.function().variables[table.back()].space == Space::local,
                         "an argument must be a .param variable");
      }
  };
  take_variables();
  table[0] = static_cast<uint32_t>(table.size() - 1);
  const Operand& callee = decoder.operand();
  take_variables();
  const bool is_direct = decoder.is_function(callee);
  if (!is_direct) {
    decoder.operand(); // its prototype
    decoder.function().calls_through_pointers = true;
  }
  Instruction& instruction = decoder.emit(nullptr, {}, {decoder.input(callee, Type::u64)});
  instruction.flow = Flow::call;
  instruction.table = std::move(table);
  instruction.text = is_direct ? callee.name : "";
}

void decode_return(Decoder& decoder) {
  decoder.take("uni");
  decoder.emit(nullptr, {}, {}).flow =
      decoder.opcode() == "exit" || decoder.function().text->is_kernel ? Flow::exit : Flow::leave;
}

void decode_trap(Decoder& decoder) {
  decoder.emit(
      [](Wave& wave, const Instruction& instruction, LaneMask lanes) {
        // That header traps unless a mask names just the lanes that are active.
        const bool is_for_mask =
            wave.launch().is_for_amd && passes_through(wave.site(instruction), "/amd_warp_sync_functions.h");
        wave.fail(Fault::launch_failure, is_for_mask ? "bad mask" : "trap", instruction, first_lane(lanes),
                  is_for_mask ? "names other lanes than those that are with it" : "stops the kernel");
      },
      {}, {});
}

/// `weft.subscript index, length` is weft's own, for the bounds of an array that PTX does not show.
void check_subscript(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const auto* const indices = wave.values<uint64_t>(instruction.in[0]);
  const auto* const lengths = wave.values<uint64_t>(instruction.in[1]);
  lanes &= lanes_where([&](int lane) { return indices[lane] >= lengths[lane]; });
  if (lanes != 0 && wave.checks().bounds)
    if (lanes &= ~wave.frame->undefined.lanes(instruction.inputs[0]); lanes != 0) // the access reports those
      wave.report("out of bounds", instruction, first_lane(lanes), "takes it",
                  std::format("element {} of an array of {}", static_cast<int64_t>(indices[first_lane(lanes)]),
                              lengths[first_lane(lanes)]));
}

/// `weft.aligned address, bytes` stands before a copy that a card makes in one access, and this PTX in several.
void check_aligned(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const auto* const addresses = wave.values<uint64_t>(instruction.in[0]);
  const uint64_t bytes = wave.values<uint64_t>(instruction.in[1])[first_lane(lanes)];
  lanes &= lanes_where([&](int lane) { return (addresses[lane] & (bytes - 1)) != 0; }) &
           ~wave.frame->undefined.lanes(instruction.inputs[0]);
  if (lanes != 0 && wave.checks().alignment)
    wave.fail(Fault::misaligned_address, "misaligned access", instruction, first_lane(lanes),
              std::format("copies {} bytes at once there", bytes),
              describe_address(wave, addresses[first_lane(lanes)]));
}

void decode_check(Decoder& decoder) {
  const bool is_subscript = decoder.take("subscript");
  Decoder::require(is_subscript || decoder.take("aligned"));
  decoder.function().traits.checks_subscripts |= is_subscript;
  decoder.emit(is_subscript ? check_subscript : check_aligned, {}, {decoder.input(Type::u64), decoder.input(Type::u64)},
               Spread::own);
}

// A wave's clock is its own, and the same on every run. It moves only when the wave reads it or sleeps.
constexpr uint64_t ticks_of_a_reading = 1000, most_nanoseconds_of_sleep = 1'000'000;

template <class T, bool IsInNanoseconds, int Shift = 0>
void read_clock(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  wave.clock_ticks += ticks_of_a_reading;
  const uint64_t nanoseconds = wave.launch().start_nanoseconds + wave.clock_ticks * 1'000'000 / Card::kilohertz;
  write_lanes<T>(wave, instruction.out, lanes,
                 [&](int) { return (IsInNanoseconds ? nanoseconds : wave.clock_ticks) >> Shift; });
}

void sleep(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  wave.clock_ticks += std::min(wave.get(instruction.inputs[0], first_lane(lanes)), most_nanoseconds_of_sleep) *
                      Card::kilohertz / 1'000'000;
}

void decode_sleep(Decoder& decoder) {
  decoder.emit(sleep, {}, {decoder.input(decoder.take_type({Type::u32}))}, Spread::used);
}

void decode_dependency(Decoder& decoder) {
  decoder.emit(decoder.take_one({"launch_dependents", "wait"}) == 0 ? free_next_kernel : wait_for_earlier_kernel, {},
               {});
}

/// The machine has registers for all.
void decode_without_effect(Decoder& decoder) {
  if (decoder.opcode() == "setmaxnreg") {
    decoder.take_one({"inc", "dec"});
    Decoder::require(decoder.take("sync") && decoder.take("aligned") && decoder.take("u32"));
  } else {
    decoder.take("mask");
  }
  decoder.integer();
}

} // namespace

Handler clock_reader(std::string_view name, Width width) {
  if (width == Width::wide)
    return name == "clock64"       ? read_clock<uint64_t, false>
           : name == "globaltimer" ? read_clock<uint64_t, true>
                                   : nullptr;
  const std::map<std::string_view, Handler> words = {{"clock", read_clock<uint32_t, false>},
                                                     {"clock_hi", read_clock<uint32_t, false, 32>},
                                                     {"globaltimer_lo", read_clock<uint32_t, true>},
                                                     {"globaltimer_hi", read_clock<uint32_t, true, 32>}};
  return width == Width::word && words.contains(name) ? words.at(name) : nullptr;
}

void fail_by_name(Wave& wave, const Instruction& instruction, LaneMask lanes) {
  const std::string place =
      instruction.location != nullptr ? std::format(", on line {} of the PTX,", instruction.line) : "";
  wave.fail(Fault::illegal_instruction, "unknown to weft", instruction, first_lane(lanes), "reaches it" + place,
            instruction.text);
}

void add_control_opcodes(Opcodes& table) {
  table["bra"] = decode_branch;
  table["brx"] = decode_indexed_branch;
  table["call"] = decode_call;
  table["ret"] = table["exit"] = decode_return;
  table["trap"] = table["brkpt"] = decode_trap;
  table["weft"] = decode_check;
  table["nanosleep"] = decode_sleep;
  table["griddepcontrol"] = decode_dependency;
  table["setmaxnreg"] = table["pmevent"] = decode_without_effect;
}

const Opcodes& opcodes() {
  static const Opcodes& all = *[] {
    auto* const table = new Opcodes;
    for (const auto add :
         {add_integer_opcodes, add_bit_opcodes, add_comparison_opcodes, add_floating_opcodes, add_conversion_opcodes,
          add_video_opcodes, add_memory_opcodes, add_atomic_opcodes, add_wave_opcodes, add_control_opcodes,
          add_texture_opcodes, add_matrix_opcodes, add_tile_opcodes, add_warpgroup_opcodes, add_tensor_map_opcodes,
          add_mbarrier_opcodes, add_copy_opcodes, add_amd_opcodes})
      add(*table);
    return table;
  }();
  return all;
}

} // namespace weft::machine
