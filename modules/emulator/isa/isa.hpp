// The instructions that the machine knows. Each file of this folder adds its opcodes to one table.
#pragma once
#include "ptx/decoder.hpp"

namespace weft::machine {

[[nodiscard]] const Opcodes& opcodes();

void add_integer_opcodes(Opcodes& table);
void add_bit_opcodes(Opcodes& table);
void add_comparison_opcodes(Opcodes& table);
void add_floating_opcodes(Opcodes& table);
void add_conversion_opcodes(Opcodes& table);
void add_video_opcodes(Opcodes& table);
void add_memory_opcodes(Opcodes& table);
void add_atomic_opcodes(Opcodes& table);
void add_wave_opcodes(Opcodes& table);
void add_control_opcodes(Opcodes& table);
void add_texture_opcodes(Opcodes& table);
void add_matrix_opcodes(Opcodes& table);
void add_tile_opcodes(Opcodes& table);
void add_warpgroup_opcodes(Opcodes& table);
void add_tensor_map_opcodes(Opcodes& table);
void add_mbarrier_opcodes(Opcodes& table);
void add_copy_opcodes(Opcodes& table);
void add_amd_opcodes(Opcodes& table);

/// Decodes an opcode that integers have too, once its type is known to be a floating one.
void decode_floating(Decoder& decoder, Type type);

/// For `cp.async.bulk`, for `st.async` and `red.async`, and for `fence.proxy`.
void decode_bulk_copy(Decoder& decoder);
void decode_asynchronous_store(Decoder& decoder);
void decode_proxy_fence(Decoder& decoder);

/// These take what all accesses may name, and hints for the caches, which change no value.
[[nodiscard]] Space take_space(Decoder& decoder);
[[nodiscard]] std::optional<MemoryScope> take_scope(Decoder& decoder);
[[nodiscard]] std::optional<MemoryOrder> take_order(Decoder& decoder);
[[nodiscard]] std::uint32_t take_vector_length(Decoder& decoder);
/// Returns whether an operand with a cache policy follows the others.
[[nodiscard]] bool take_cache_hints(Decoder& decoder);

/// Takes the rest of an instruction that only advises the caches.
void decode_hint(Decoder& decoder);

// Parts of which other instructions are made.
/// A plain load or store of consecutive elements.
Instruction& emit_access(Decoder& decoder, Effect effect, const MemoryAccess& access, Type type,
                         const Register& address, std::vector<Register> values);
/// Packs parts of `bits` each into one register, or unpacks one, from the low bits up.
void emit_packing(Decoder& decoder, std::vector<Register> outputs, std::vector<Register> inputs, int bits);
void take_sync_aligned(Decoder& decoder);
/// The instruction waits for all the lanes of the wave, and has them as its first input.
Instruction& emit_for_wave(Decoder& decoder, Handler handler, std::vector<Register> outputs,
                           std::vector<Register> inputs, Spread spread);
/// What a wave does as a whole is in order with what its lanes do before and after.
void emit_wave_sync(Decoder& decoder);
void sync_lanes(Wave& wave, const Instruction& instruction, LaneMask lanes);
void require_whole_wave(Wave& wave, const Instruction& instruction, LaneMask lanes);

// What the decoder itself emits.
[[nodiscard]] Handler copier(Width width);
[[nodiscard]] Handler widener(Type from);
[[nodiscard]] Handler narrower();
[[nodiscard]] Handler predicate_negator();
[[nodiscard]] Handler selector(Width width);
/// Returns null unless the special register of this name is a clock.
[[nodiscard]] Handler clock_reader(std::string_view name, Width width);
/// Fails the launch with the instruction's `text`.
void fail_by_name(Wave& wave, const Instruction& instruction, LaneMask lanes);
/// Returns the whole body of a function that PTX only declares, such as `vprintf`.
[[nodiscard]] Instruction device_library_function(Function& function);

/// Returns what computes `a * b + c` in place of an addition, with the product or `c` negated.
[[nodiscard]] Handler fused_handler(const Modes& modes, bool negates_product, bool negates_addend);

} // namespace weft::machine
