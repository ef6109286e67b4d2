#include "machine/pages.hpp"

#include "machine/launch.hpp"

#include <algorithm>

namespace weft::machine {

Page* Pages::open(std::uint64_t address) {
  for (auto [at, end] = by_number_.equal_range(address / page_bytes); at != end; ++at)
    if (address - at->second->address < at->second->bytes)
      return at->second;

  const std::scoped_lock lock{launch_.mutex};
  Allocation* allocation = launch_.memory->find(address);
  if (allocation == nullptr && launch_.adopt_around && !launch_.memory->is_reserved(address))
    allocation = launch_.adopt_around(address);
  if (allocation == nullptr && !launch_.checks.bounds &&
      !launch_.checks.any()) // as on a card, where guards then see it
    allocation = launch_.memory->mapping_at(address);
  if (allocation == nullptr || is_shut(*allocation))
    return nullptr;
  if (!allocation->is_host_visible() && !allocation->is_open_to_peers && (launch_.peers >> allocation->device & 1) == 0)
    return nullptr;

  const std::uint64_t page_start = address / page_bytes * page_bytes;
  const std::uint64_t first = std::max(page_start, allocation->address);
  if (pages_.size() >= recent_.size()) // the kernel has mostly left that one by now
    pages_[pages_.size() - recent_.size()].shadow.drop_empty_planes();
  Page& page = pages_.emplace_back();
  by_number_.emplace(address / page_bytes, &page);
  page.address = first;
  page.bytes =
      static_cast<std::uint32_t>(std::min(page_start + page_bytes, allocation->address + allocation->bytes) - first);
  page.allocation = allocation;
  page.data = allocation->data + page.offset();
  page.undefined = allocation->undefined_page(page.offset());
  page.gaps = allocation->gaps_of_page(page.offset());
  page.shadow = Shadow{page.bytes};
  if (first % 16 != 0) // registered memory starts anywhere, and cells are counted from there
    page.shadow.narrow_cells_to(first & -first);
  return &page;
}

bool Pages::open_for_writing(Page& page) const {
  if (page.allocation->is_read_only())
    return false;
  if (is_trial_) {
    const std::uint64_t room = round_up(page.bytes, 32);
    page.trial_copy = std::make_unique<std::byte[]>(page.undefined != nullptr ? 2 * room : room);
    page.data = std::copy_n(page.data, page.bytes, page.trial_copy.get()) - page.bytes;
    if (page.undefined != nullptr)
      page.undefined = std::copy_n(page.undefined, page.bytes, page.data + room) - page.bytes;
  }
  return page.may_write = true;
}

void Pages::open_for_undefined(Page& page) const {
  if (page.undefined != nullptr || is_trial_ || page.allocation->is_host_visible())
    return;
  page.allocation->write_undefined(page.offset(), std::array<std::byte, 1>{});
  page.undefined = page.allocation->undefined_page(page.offset());
}

void Pages::shut(const Allocation& allocation) {
  shut_.insert(allocation.address);
  const std::uint64_t last = (allocation.address + allocation.bytes) / page_bytes;
  for (std::uint64_t number = allocation.address / page_bytes; number <= last; ++number)
    for (auto [at, end] = by_number_.equal_range(number); at != end; ++at)
      if (at->second->allocation == &allocation)
        at->second->bytes = 0;
}

void Pages::close(const History& history, std::vector<Touch>& touches, bool is_alone) {
  for (Page& page : pages_)
    if (page.bytes != 0) {
      if (!launch_.is_direct)
        history.add_touches(page.shadow, page.address, page.bytes, touches);
      if (is_alone)
        page.allocation->settle_page(page.offset());
    }
}

} // namespace weft::machine
