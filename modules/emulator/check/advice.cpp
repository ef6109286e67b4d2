#include "check/advice.hpp"

#include "machine/core.hpp"

#include <format>

namespace weft::machine {
namespace {

/// Returns null if that block is in another cluster.
const Block* block_of(const Wave& wave, const Author& author) {
  const std::deque<Block>& blocks = wave.block->cluster->blocks;
  const std::uint32_t rank = author.block - blocks[0].number;
  return rank < blocks.size() ? &blocks[rank] : nullptr;
}

std::string missing_phase(const Wave& wave, const Author& author) {
  std::string place;
  if (const Block* const block = block_of(wave, author))
    for (const auto& [offset, barrier] : block->mbarriers)
      if (barrier.agent == author.agent)
        place = " at " + describe_address(wave, shared_window + offset);
  return std::format("a wait with parity {}, for phase {} of the mbarrier{}, which counts its bytes{}", author.time % 2,
                     author.time, place, author.time != 0 ? " (or the phase before expects too few)" : "");
}

std::string missing_product_wait(const Wave& wave, const Author& author) {
  constexpr std::string_view then = "a barrier, or an arrival at an mbarrier, after the warpgroup's wait";
  const Block* const block = block_of(wave, author);
  if (block == nullptr)
    return std::string{then};
  const bool is_own = block == wave.block && author.agent == wave.warpgroup_agent();
  const Products& products =
      (is_own ? wave : block->waves[std::size_t{warpgroup_waves} * (author.agent - first_warpgroup_agent)]).products;
  if (author.time < products.completed)
    return "a wgmma.wait_group that covers it, before the barrier or the arrival that frees this memory";
  const std::string wait = missing_wait(
      "wgmma", author.time < products.committed ? std::optional{products.committed - author.time - 1} : std::nullopt);
  return is_own ? wait : std::format("{}, and {}", wait, then);
}

} // namespace

std::string missing_wait(std::string_view family, std::optional<std::uint32_t> later_groups, std::string_view suffix) {
  if (!later_groups)
    return std::format("a {0}.commit_group, and then a {0}.wait_group{1}", family, suffix);
  return std::format("a {}.wait_group{} {}{}", family, suffix, *later_groups, *later_groups != 0 ? " or less" : "");
}

std::string missing_between(const Wave& wave, const Instruction& earlier, const Author& author, const History& history,
                            std::uint32_t record, const std::optional<Author>& later) {
  if (author.agent >= first_mbarrier_agent)
    return missing_phase(wave, author);
  if (author.agent >= first_warpgroup_agent)
    return missing_product_wait(wave, author);
  if (earlier.engine != Engine::copy && earlier.engine != Engine::bulk_copy)
    return "a barrier, or a wait on an mbarrier with the right count and parity, between the two" +
           (later && later->agent >= first_mbarrier_agent && earlier.effect != Effect::store
                ? "\n  or, if the first is to see the copy: " + missing_phase(wave, *later)
                : "");
  if (author.time != not_yet)
    return "a barrier after that thread's wait for its copy";

  const bool is_global = &history == &wave.core().history;
  const bool is_bulk = earlier.engine == Engine::bulk_copy;
  std::optional<std::uint32_t> later_groups = 0;
  if (const Block* const block = block_of(wave, author)) {
    const Wave& other = block->waves[author.agent - first_wave_agent];
    later_groups = (!is_bulk ? other.copies : is_global ? other.bulk_writes : other.bulk_reads).later_groups(record);
  }
  if (wave.launch().is_for_amd)
    return std::format("an s_waitcnt vmcnt({}){}, and a barrier after it if the waves differ", later_groups.value_or(0),
                       later_groups.value_or(0) != 0 ? " or less" : "");
  return missing_wait(is_bulk ? "cp.async.bulk" : "cp.async", later_groups, is_bulk && !is_global ? ".read" : "") +
         (is_bulk && is_global ? ", without .read" : "") + ", and a barrier after it if the threads differ";
}

} // namespace weft::machine
