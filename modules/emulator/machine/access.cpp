#include "machine/access.hpp"

#include "check/dependent_launches.hpp"

#include <algorithm>
#include <format>

namespace weft::machine {
namespace {

constexpr std::uint32_t polls_in_a_turn = 256, cache_line_bytes = page_bytes / 32;
alignas(widest_access) std::byte zeros[widest_access];

using Offsets = PerLane<std::uint32_t>;

class Locator {
public:
  Locator(Wave& wave, const Request& request, const Addresses& addresses, Targets& targets)
      : wave_{wave}, request_{request}, access_{request.instruction.memory}, checks_{wave.checks()},
        addresses_{addresses}, targets_{targets},
        used_bytes_{request.unused_bytes == 0 ? request.bytes
                                              : std::bit_width(~request.unused_bytes & (~0U >> (32 - request.bytes)))} {
  }

  void locate(LaneMask lanes) {
    targets_.lanes = targets_.tracked = 0;
    targets_.raced = {};
    if (lanes != all_lanes)
      targets_.data.fill(zeros);
    check_alignment(lanes);
    if (request_.space == Space::generic) {
      const auto take = [&](std::uint64_t window) {
        const LaneMask inside = lanes & lanes_where([&](int lane) { return addresses_[lane] - window < window_bytes; });
        lanes &= ~inside;
        return inside;
      };
      in_shared(take(shared_window));
      in_local(take(local_window));
      in_parameters(take(parameter_window));
    }
    switch (request_.space) {
    case Space::shared: in_shared(lanes); break;
    case Space::local: in_local(lanes); break;
    case Space::parameter: in_parameters(lanes); break;
    default: in_global(lanes);
    }
    if (request_.instruction.flow == Flow::may_yield && access_.order != MemoryOrder::weak)
      after_strong_access();
  }

private:
  [[nodiscard]] std::string_view verb() const { return request_.effect == Effect::load ? "reads" : "writes"; }
  [[nodiscard]] std::string deed() const {
    return std::format("{} {} byte{} there", verb(), request_.bytes, request_.bytes == 1 ? "" : "s");
  }

  [[nodiscard]] const Function::Use* variable_in(Space space) const {
    const Function::Use* const use =
        access_.variable >= 0 ? &wave_.frame->function->variables[access_.variable] : nullptr;
    return use != nullptr && use->variable->space == space && request_.space == access_.space ? use : nullptr;
  }

  void check_alignment(LaneMask& lanes) {
    std::uint64_t all_bits = 0;
    for (const std::uint64_t address : addresses_)
      all_bits |= address;
    if ((all_bits & (request_.bytes - 1)) == 0) [[likely]]
      return;
    const LaneMask misaligned =
        lanes & lanes_where([&](int lane) { return (addresses_[lane] & (request_.bytes - 1)) != 0; });
    if (misaligned == 0)
      return;
    const int lane = first_lane(misaligned);
    const std::uint64_t window = request_.space == Space::shared  ? shared_window
                                 : request_.space == Space::local ? local_window
                                                                  : 0;
    if (checks_.alignment)
      wave_.fail(Fault::misaligned_address, "misaligned access", request_.instruction, lane, deed(),
                 describe_address(wave_, window + addresses_[lane]));
    targets_.data.fill(zeros);
    lanes &= ~misaligned;
  }

  void out_of_bounds(int lane, const std::function<std::string()>& subject) {
    targets_.data[lane] = zeros;
    if (!checks_.bounds)
      return;
    const Site site = wave_.site(request_.instruction);
    wave_.report("out of bounds", site, 0, [&] {
      return std::format(": {}\n  {} {} at {}", subject(),
                         wave_.name(request_.only_lane >= 0 ? request_.only_lane : lane), deed(), describe(site));
    });
  }

  [[nodiscard]] Access access_to(AccessKind kind, LaneMask lanes, const Offsets& offsets, std::uint64_t address,
                                 const std::byte* memory) const {
    if (request_.effect != request_.instruction.effect) // an instruction that is more than one access
      kind = request_.effect == Effect::load    ? AccessKind::read
             : request_.effect == Effect::store ? AccessKind::write
                                                : AccessKind::accumulation;
    return {&request_.instruction, kind,    lanes,  offsets.data(),  request_.bytes,
            request_.unused_bytes, address, memory, request_.values, request_.author,
            request_.only_lane};
  }

  void in_shared(LaneMask lanes) {
    constexpr std::uint32_t offset_mask = (1U << Block::rank_shift) - 1;
    if (lanes == 0)
      return;
    const Function::Use* const use = variable_in(Space::shared);
    const auto [first, end] =
        wave_.launch().shared_range(*wave_.frame->function, use != nullptr ? access_.variable : -1);
    std::deque<Block>& blocks = wave_.block->cluster->blocks;
    while (lanes != 0) {
      const auto leader = static_cast<std::uint32_t>(addresses_[first_lane(lanes)]);
      const std::uint32_t rank = leader >> Block::rank_shift;
      const std::uint32_t base = leader & ~offset_mask;
      const std::uint32_t starts = end - first >= used_bytes_ ? end - first - used_bytes_ + 1 : 0;
      Offsets offsets;
      for (int lane = 0; lane < wave_lanes; ++lane)
        offsets[lane] = static_cast<std::uint32_t>(addresses_[lane]) - base;
      const LaneMask inside = lanes & lanes_where([&](int lane) { return offsets[lane] - first < starts; });
      if (!has_lane(inside, first_lane(lanes)) || (rank != wave_.block->rank && rank >= blocks.size())) [[unlikely]] {
        out_of_bounds(first_lane(lanes), [&] {
          if (use == nullptr || use->variable->is_external)
            return describe_address(wave_, shared_window + leader);
          const auto own = static_cast<std::int32_t>(leader - first - (wave_.block->rank << Block::rank_shift));
          return describe_in_shared(*use->variable, own);
        });
        lanes &= lanes - 1;
        continue;
      }
      in_block(rank == wave_.block->rank ? *wave_.block : blocks[rank], inside, offsets);
      lanes &= ~inside;
    }
  }

  void aim(LaneMask lanes, const Offsets& offsets, std::uint64_t address, std::byte* data, std::byte* undefined) {
    const auto point = [&, own = offsets]<class T>(PerLane<T>& targets, T base) {
      if (lanes == all_lanes)
        for (int lane = 0; lane < wave_lanes; ++lane)
          targets[lane] = base + own[lane];
      else
        for (const int lane : LanesOf{lanes})
          targets[lane] = base + own[lane];
    };
    point(targets_.data, data);
    point(targets_.generic, address);
    targets_.lanes |= lanes;
    if (undefined != nullptr) {
      point(targets_.undefined, undefined);
      targets_.tracked |= lanes;
    }
  }

  void in_block(Block& block, LaneMask lanes, Offsets& offsets) {
    const std::uint64_t address = shared_window + (block.rank << Block::rank_shift);
    if (lanes != all_lanes)
      for (const std::uint32_t any = offsets[first_lane(lanes)]; const int lane : LanesOf{~lanes})
        offsets[lane] = any;
    aim(lanes, offsets, address, block.shared.data(),
        block.shared_undefined.empty() ? nullptr : block.shared_undefined.data());
    if (checks_.races && &block != wave_.block && request_.instruction.engine == Engine::thread)
      note_visit(wave_, block, request_.instruction, lanes);
    if (checks_.races)
      block.races.note(wave_, block.cluster->history,
                       access_to(access_.kind_in_shared, lanes, offsets, address, block.shared.data()));
  }

  void in_local(LaneMask lanes) {
    const Function::Use* const use = variable_in(Space::local);
    const std::uint64_t first = use != nullptr ? wave_.frame->local_base + use->offset : 0;
    const std::uint64_t end = use != nullptr ? first + use->variable->bytes : wave_.frame->local_end;
    for (const int lane : LanesOf{lanes}) {
      const std::uint64_t offset = addresses_[lane] % window_bytes;
      if (offset < first || offset + used_bytes_ > end) {
        out_of_bounds(lane, [&] {
          return std::format("byte {} of the {} of a function's local arrays",
                             static_cast<std::int32_t>(offset - first), end - first);
        });
        continue;
      }
      targets_.data[lane] = wave_.local.data(lane) + offset;
      targets_.undefined[lane] = wave_.local.undefined(lane) + offset;
      targets_.generic[lane] = wave_.local_address(lane, offset);
      targets_.lanes |= lane_bit(lane);
      targets_.tracked |= checks_.tracks_values() ? lane_bit(lane) : 0;
    }
  }

  void in_parameters(LaneMask lanes) {
    Launch& launch = wave_.launch();
    for (const int lane : LanesOf{lanes}) {
      const std::uint64_t offset = addresses_[lane] % window_bytes;
      if (offset + used_bytes_ > launch.kernel->entry->parameter_bytes || request_.effect != Effect::load) {
        out_of_bounds(lane, [&] { return describe_address(wave_, parameter_window + offset); });
        continue;
      }
      targets_.data[lane] = &launch.parameters[offset];
      targets_.generic[lane] = parameter_window + offset;
      targets_.lanes |= lane_bit(lane);
    }
  }

  void in_global(LaneMask lanes) {
    Core& core = wave_.core();
    while (lanes != 0) {
      const int leader = first_lane(lanes);
      Page* const page = core.pages.find(addresses_[leader]);
      if (page == nullptr || addresses_[leader] - page->address + used_bytes_ > page->bytes) [[unlikely]] {
        refuse_global(leader);
        lanes &= lanes - 1;
        continue;
      }
      if (request_.effect != Effect::load && !page->may_write && !core.pages.open_for_writing(*page))
        wave_.fail(Fault::illegal_address,
                   page->allocation->views.empty() ? "write to constant memory" : "write to a read-only tensor",
                   request_.instruction, leader, deed(), describe_address(wave_, addresses_[leader]));
      if (request_.has_undefined_values)
        core.pages.open_for_undefined(*page);

      const std::uint64_t last_start = page->bytes - used_bytes_;
      const LaneMask inside =
          lanes & lanes_where([&](int lane) { return addresses_[lane] - page->address <= last_start; });
      if (const LaneMask allowed = page->gaps ? refuse_gaps(*page, inside) : inside; allowed != 0)
        in_page(*page, allowed);
      lanes &= ~inside;
    }
  }

  /// Returns the other lanes.
  LaneMask refuse_gaps(const Page& page, LaneMask lanes) {
    for (const int lane : LanesOf{lanes})
      if (std::memchr(&page.gaps[addresses_[lane] - page.address], 1, used_bytes_) != nullptr) {
        refuse_global(lane);
        lanes &= ~lane_bit(lane);
      }
    return lanes;
  }

  void in_page(Page& page, LaneMask lanes) {
    Offsets offsets;
    const std::uint64_t* const addresses = addresses_.data();
    const std::uint64_t first = page.address;
    for (int lane = 0; lane < wave_lanes; ++lane)
      offsets[lane] = static_cast<std::uint32_t>(addresses[lane] - first);
    aim(lanes, offsets, page.address, page.data, page.undefined);
    targets_.is_host_visible |= page.allocation->is_host_visible();
    // The host may have written it while the kernel waited.
    if (page.undefined != nullptr && page.allocation->is_host_visible() && request_.effect != Effect::store &&
        page.trial_copy == nullptr && page.undefined[offsets[first_lane(lanes)]] != std::byte{} &&
        wave_.launch().kernel->traits.observes)
      page.allocation->undefined_page(page.offset());
    if (checks_.races && page.allocation->kind != MemoryKind::constant) {
      Access access = access_to(access_.kind, lanes, offsets, page.address, page.data);
      if (access.kind == AccessKind::read && !access_.skips_first_cache && wave_.launch().kernel->traits.observes) {
        std::uint32_t lines = 0;
        for (const int lane : LanesOf{lanes})
          lines |= 1U << offsets[lane] / cache_line_bytes;
        access.may_be_cached = (page.cached_lines & lines) != 0;
        page.cached_lines |= wave_.block->order.has_drawn_ticket ? 0 : lines;
      }
      if (wave_.launch().may_start_early && !wave_.core().is_trial())
        note_early_touches(wave_, access);
      if (request_.takes_deferred_races && wave_.launch().dialect == Dialect::triton && checks_.tracks_values())
        access.raced = &targets_.raced;
      wave_.core().history.check(wave_, page.shadow, access);
      wave_.core().history.insert(wave_, page.shadow, access);
    }
  }

  void refuse_global(int lane) {
    Launch& launch = wave_.launch();
    const std::uint64_t address = addresses_[lane];
    std::unique_lock lock{launch.mutex};
    targets_.data[lane] = zeros;
    const Allocation* const near = launch.memory->nearest(address);
    if (near != nullptr)
      if (const std::uint64_t outside = near->first_outside(address, used_bytes_); outside < address + used_bytes_)
        return out_of_bounds(lane, [&] { return describe_address(wave_, near->views.empty() ? address : outside); });
    const std::string subject = describe_address(wave_, address);
    if (near == nullptr)
      wave_.fail(Fault::illegal_address, "out of bounds", request_.instruction, lane, deed(), subject);
    if (near->data != nullptr && !wave_.core().pages.is_shut(*near))
      wave_.fail(Fault::illegal_address, "no peer access", request_.instruction, lane, deed(),
                 std::format("{}, on device {}", subject, near->device));
    if (checks_.bounds)
      wave_.report("use after free", request_.instruction, lane, deed(), subject);
  }

  [[nodiscard]] std::uint64_t hash_of_poll(LaneMask lanes) const {
    auto hash = reinterpret_cast<std::uint64_t>(&request_.instruction);
    for (const int lane : LanesOf{lanes}) {
      std::uint64_t value = 0;
      std::memcpy(&value, targets_.data[lane], std::min<std::size_t>(request_.bytes, sizeof value));
      hash = (std::rotl(hash, 23) ^ value ^ std::rotl(targets_.generic[lane] + lane, 32)) * 0x9e3779b97f4a7c15;
    }
    return hash;
  }

  void after_strong_access() {
    Core& core = wave_.core();
    const Traits& traits = wave_.launch().kernel->traits;
    LaneMask global = 0;
    in_atomic_order(wave_, targets_.lanes, [&](int lane) {
      const std::uint64_t address = targets_.generic[lane];
      global |= address < shared_window ? lane_bit(lane) : 0;
      if (!checks_.races || !(traits.releases || (traits.signals && traits.observes)) || address >= local_window)
        return;
      Block& owner = address < shared_window
                         ? *wave_.block
                         : wave_.block->cluster->blocks[address % window_bytes >> Block::rank_shift];
      order_by_access(wave_, lane, request_.instruction, address, owner.order.releases,
                      address < shared_window ? &core.releases : nullptr);
    });

    if (access_.is_result_used && note_poll(wave_, hash_of_poll(targets_.lanes), global != 0) &&
        wave_.pause == Pause::spinning)
      for (const int lane : LanesOf{global})
        core.watch(*wave_.block->cluster, targets_.generic[lane], targets_.is_host_visible);
    if (core.schedule == Schedule::interleaved && wave_.pause == Pause::none && wave_.polling.repeats == 0 &&
        access_.kind != AccessKind::accumulation) {
      wave_.pause = Pause::courtesy;
      wave_.block->cluster->far_yields += global != 0 ? 1 : 0;
    }
  }

  Wave& wave_;
  const Request& request_;
  const MemoryAccess& access_;
  const Checks& checks_;
  const Addresses& addresses_;
  Targets& targets_;
  std::uint32_t used_bytes_; ///< Up to the last that is used.
};

/// The rest of the word is put back as it was, so only the narrow value's first byte is checked.
[[gnu::noinline]] void locate_by_narrow_address(Wave& wave, const Request& request, const Register& name,
                                                const Addresses& addresses, LaneMask lanes, Targets& targets) {
  Addresses narrow = addresses;
  for (const int lane : LanesOf{lanes})
    narrow[lane] += (wave.get(name, lane) - addresses[lane]) % request.bytes;
  Locator{wave, {request.instruction, request.space, 1, request.effect}, narrow, targets}.locate(lanes);
  for (const int lane : LanesOf{targets.lanes}) {
    const std::uint64_t shift = narrow[lane] - addresses[lane];
    targets.data[lane] -= shift;
    targets.generic[lane] -= shift;
    if (has_lane(targets.tracked, lane))
      targets.undefined[lane] -= shift;
  }
}

} // namespace

void locate(Wave& wave, const Request& request, const Addresses& addresses, LaneMask lanes, Targets& targets) {
  if (request.instruction.narrow_address) [[unlikely]]
    return locate_by_narrow_address(wave, request, *request.instruction.narrow_address, addresses, lanes, targets);
  Locator{wave, request, addresses, targets}.locate(lanes);
}

bool note_poll(Wave& wave, std::uint64_t hash, bool is_global) {
  Polling& polling = wave.polling;
  const bool is_repeat = std::ranges::find(polling.recent, hash) != polling.recent.end();
  polling.repeats = is_repeat ? polling.repeats + 1 : 0;
  if (!is_repeat)
    polling.recent[polling.count++ % polling.recent.size()] = hash;
  if (is_repeat ? polling.repeats % polling.patience == 0 : polling.count % polls_in_a_turn == 0) {
    wave.pause = is_repeat ? Pause::spinning : Pause::courtesy;
    wave.block->cluster->far_yields += is_global ? 1 : 0;
  }
  return is_repeat;
}

Origin origin_at(Wave& wave, const Instruction& instruction, std::uint64_t generic_address) {
  const auto stored = wave.block->origins.find(generic_address);
  if (stored != wave.block->origins.end())
    return stored->second;
  return {Origin::Cause::unwritten_memory, false, wave.site(instruction), generic_address};
}

bool read_for_use(Wave& wave, const Instruction& instruction, int lane, std::uint64_t generic_address,
                  std::span<std::byte> bytes) {
  Addresses addresses{};
  Targets targets;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    addresses[lane] = generic_address + at;
    locate(wave, {instruction, Space::generic, 1, Effect::load}, addresses, lane_bit(lane), targets);
    bytes[at] = *targets.data[lane];
    if (targets.tracked != 0 && *targets.undefined[lane] != std::byte{})
      report_undefined(wave, instruction, lane, origin_at(wave, instruction, targets.generic[lane] - at), "uses it");
    if (targets.lanes == 0)
      return false;
  }
  return true;
}

} // namespace weft::machine
