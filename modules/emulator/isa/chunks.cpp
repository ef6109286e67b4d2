#include "isa/chunks.hpp"

#include "isa/atomics.hpp"

namespace weft::machine {
namespace {

/// To nearest, and even at a tie.
uint32_t rounded_to_tf32(uint32_t bits) {
  constexpr uint32_t dropped = (1U << 13) - 1;
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fffffff & ~dropped : (bits + dropped / 2 + (bits >> 13 & 1)) & ~dropped;
}

} // namespace

void Payload::take(const Targets& targets, uint32_t stride, uint32_t offset, uint32_t bytes) {
  const auto take_lanes = [&](auto size) {
    for (const int lane : LanesOf{targets.lanes})
      std::memcpy(&values[lane * stride + offset], targets.data[lane], size);
    for (const int lane : LanesOf{targets.tracked}) {
      std::memcpy(&undefined[lane * stride + offset], targets.undefined[lane], size);
      sources[lane] = targets.generic[lane] - offset;
    }
  };
  bytes == chunk_bytes ? take_lanes(std::integral_constant<uint32_t, chunk_bytes>{}) : take_lanes(bytes);
  std::byte any{};
  for (const std::byte bits : std::span{undefined}.first(targets.tracked != 0 ? undefined.size() : 0))
    any |= bits;
  has_undefined |= any != std::byte{};
}

void Payload::give(Wave& wave, const Instruction& instruction, const Targets& targets, uint32_t bytes) const {
  const auto give_lanes = [&](auto size) {
    for (const int lane : LanesOf{targets.lanes})
      store_defined(wave, targets, lane, &values[lane * bytes], size);
  };
  bytes == chunk_bytes ? give_lanes(std::integral_constant<uint32_t, chunk_bytes>{}) : give_lanes(bytes);
  for (const int lane : LanesOf{has_undefined ? targets.tracked : 0}) {
    std::memcpy(targets.undefined[lane], &undefined[lane * bytes], bytes);
    // A finding is to name the argument. A whole program is spared this, since a benchmark may copy nothing else.
    for (uint32_t at = 0; wave.launch().is_direct && at < bytes; ++at)
      if (undefined[lane * bytes + at] != std::byte{})
        wave.block->origins[targets.generic[lane] + at] = origin_at(wave, instruction, sources[lane] + at);
  }
}

void ChunkCopy::add(uint64_t to, uint64_t from, uint32_t bytes) {
  destinations_[count_] = to;
  sources_[count_] = from;
  sizes_[count_] = bytes;
  if (++count_ == wave_lanes)
    finish();
}

void ChunkCopy::add_range(uint64_t to, uint64_t from, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes; done += chunk_bytes)
    add(to + done, from + done);
}

Targets ChunkCopy::reach(const End& end, const Addresses& addresses, LaneMask chunks, uint32_t bytes, Effect effect,
                         bool has_undefined) const {
  Targets targets;
  locate(wave_,
         {.instruction = instruction_,
          .space = end.space,
          .bytes = bytes,
          .effect = effect,
          .has_undefined_values = has_undefined,
          .author = end.author,
          .only_lane = lane_},
         addresses, chunks, targets);
  return targets;
}

void ChunkCopy::read(Payload& payload) {
  for (std::size_t at = 0; fill != 0 && at < payload.values.size(); at += sizeof fill)
    std::memcpy(&payload.values[at], &fill, sizeof fill);
  const auto with_more_than = [&](uint32_t bytes) {
    return lanes_where([&](int index) { return index < count_ && sizes_[index] > bytes; });
  };
  const LaneMask whole = with_more_than(chunk_bytes - 1);
  payload.take(reach(from_, sources_, whole, chunk_bytes, Effect::load), chunk_bytes, 0, chunk_bytes);
  for (uint32_t offset = 0; with_more_than(offset) > whole; offset += element_bytes) {
    payload.take(reach(from_, sources_, with_more_than(offset) & ~whole, element_bytes, Effect::load), chunk_bytes,
                 offset, element_bytes);
    for (uint64_t& source : sources_)
      source += element_bytes;
  }
  for (int index = 0; rounds_to_tf32 && index < count_; ++index)
    for (uint32_t offset = 0; offset < sizes_[index]; offset += sizeof(uint32_t)) {
      std::byte* const element = &payload.values[index * chunk_bytes + offset];
      const uint32_t bits = rounded_to_tf32(read_at<uint32_t>(element));
      std::memcpy(element, &bits, sizeof bits);
    }
}

void ChunkCopy::finish() {
  if (count_ == 0)
    return;
  Payload payload;
  read(payload);
  const LaneMask chunks = all_lanes >> (wave_lanes - std::exchange(count_, 0));
  if (payload.has_undefined && !reduced_type && to_.space == Space::global && wave_.launch().is_direct)
    report_first_undefined(payload);
  if (reduced_type)
    reduce(payload, reach(to_, destinations_, chunks, chunk_bytes, Effect::atomic), *reduced_type);
  else
    payload.give(wave_, instruction_,
                 reach(to_, destinations_, chunks, chunk_bytes, Effect::store, payload.has_undefined), chunk_bytes);
}

/// Borrowed memory cannot keep undefined bits.
void ChunkCopy::report_first_undefined(const Payload& payload) const {
  const std::size_t at = std::ranges::find_if(payload.undefined, [](std::byte bits) { return bits != std::byte{}; }) -
                         payload.undefined.begin();
  report_undefined(wave_, instruction_, lane_,
                   origin_at(wave_, instruction_, payload.sources[at / chunk_bytes] + at % chunk_bytes), "stores it");
}

void ChunkCopy::reduce(const Payload& payload, const Targets& targets, Type type) const {
  const uint32_t size = bytes_of(type);
  for (const int chunk : LanesOf{targets.lanes})
    for (uint32_t offset = 0; offset < chunk_bytes; offset += size) {
      uint64_t operand = 0;
      uint64_t undefined = 0;
      std::memcpy(&operand, &payload.values[chunk * chunk_bytes + offset], size);
      std::memcpy(&undefined, &payload.undefined[chunk * chunk_bytes + offset], size);
      if (undefined != 0)
        report_undefined(wave_, instruction_, lane_,
                         origin_at(wave_, instruction_, shared_window + sources_[chunk] + offset),
                         "reduces a range with it");
      update_atomically(wave_, instruction_, type, targets, chunk, offset, operand);
    }
}

Register whole_address(Decoder& decoder, Space space) { return whole_address(decoder, decoder.operand(), space); }

Register whole_address(Decoder& decoder, const Operand& operand, Space space) {
  MemoryAccess access{.space = space};
  Register base = decoder.address(operand, access);
  if (base.width == Width::word)
    base = decoder.compute(widener(Type::u32), Width::wide, {base});
  const uint64_t offset =
      access.offset + (space == Space::generic && access.space == Space::parameter ? parameter_window : 0);
  if (offset == 0)
    return base;
  return decoder.compute(lanewise<uint64_t, uint64_t, uint64_t>(std::plus{}), Width::wide,
                         {base, decoder.constant(offset, Width::wide)});
}

} // namespace weft::machine
