#include "direct/direct_launch.hpp"

#include <weft/check_switches.hpp>

#include <algorithm>
#include <cfenv>
#include <cstdio>
#include <cstring>
#include <format>

namespace weft::machine {
namespace {

constexpr std::uint64_t heap_bytes = 8 << 20; // CUDA's default

void refuse_if_any(const std::string& flaw) {
  if (!flaw.empty())
    throw std::invalid_argument{flaw};
}

std::vector<std::byte> pack(const Function& entry, const std::vector<Argument>& arguments) {
  if (arguments.size() != entry.text->parameters.size())
    refuse_if_any(
        std::format("the kernel takes {} arguments, not {}", entry.text->parameters.size(), arguments.size()));
  std::vector<std::byte> parameters = blank_parameters(entry);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const Function::Use& use = entry.variables[index];
    const auto& [bytes, view] = arguments[index];
    if (bytes.size() != use.variable->bytes || (view && bytes.size() < sizeof(std::uint64_t)))
      refuse_if_any(std::format("argument {} has {} bytes, and the kernel takes {}", index + 1, bytes.size(),
                                use.variable->bytes));
    std::memcpy(&parameters[use.offset], bytes.data(), bytes.size());
  }
  return parameters;
}

LaunchRequest checked_request(Program& program, const DirectRequest& given) {
  static std::uint64_t launches = 0;
  LaunchRequest request;
  const Kernel& kernel = *(request.kernel = &program.kernel(given.kernel));
  const std::optional<Triple> cluster = given.cluster ? given.cluster : kernel.entry->text->required_cluster;
  request.capacity = given.capacity;
  request.grid = given.grid;
  request.block = given.block;
  request.cluster = cluster.value_or(request.cluster);
  request.has_explicit_cluster = cluster.has_value();
  request.dynamic_shared_bytes = given.shared_bytes;
  refuse_if_any(request.shape_flaw());
  refuse_if_any(request.cluster_flaw(true));
  if (volume(request.grid) > LaunchRequest::most_blocks)
    refuse_if_any("weft runs no grid of 2^32 blocks or more");
  if (const std::uint64_t shared = std::uint64_t{kernel.static_shared_bytes} + given.shared_bytes;
      shared > Card::most_shared_per_block)
    refuse_if_any(std::format("it needs {} bytes of shared memory, and a block has at most {}", shared,
                              Card::most_shared_per_block));
  if (given.is_cooperative && !request.fits_card_at_once())
    refuse_if_any("the launch is cooperative, and the card cannot hold all its blocks at once");
  refuse_if_any(detail::read_check_switches(request.checks));

  request.parameters = pack(*kernel.entry, given.arguments);
  request.memory = &Program::memory();
  request.variables = &program.variables();
  request.peers = 1;
  request.heap_bytes = heap_bytes;
  request.number = ++launches;
  request.start_nanoseconds = std::chrono::nanoseconds{std::chrono::system_clock::now().time_since_epoch()}.count();
  request.dialect = given.dialect;
  request.is_direct = true;
  request.keeps_results = given.keeps_results;
  return request;
}

/// Returns the numbers of the views that are not null, in groups that share bytes.
std::vector<std::vector<std::size_t>> sharing_groups(const std::vector<const View*>& views) {
  std::vector<std::vector<std::size_t>> groups;
  for (std::size_t index = 0; index < views.size(); ++index) {
    if (views[index] == nullptr)
      continue;
    std::vector own{index};
    std::erase_if(groups, [&](const std::vector<std::size_t>& group) {
      const bool shares =
          std::ranges::any_of(group, [&](std::size_t other) { return views[index]->shares_bytes_with(*views[other]); });
      if (shares)
        own.insert(own.begin(), group.begin(), group.end());
      return shares;
    });
    groups.push_back(std::move(own));
  }
  return groups;
}

} // namespace

DirectLaunch::DirectLaunch(Program& program, DirectRequest request)
    : request_{std::move(request)}, findings_{[this](const std::string& text) { texts_.push_back(text); }},
      launch_{checked_request(program, request_)} {
  launch_.findings = &findings_;
  launch_.textures = &textures_;
  if (request_.buffer_around)
    launch_.adopt_around = [this](std::uint64_t address) { return adopt_around(address); };
}

void DirectLaunch::lend_arguments() {
  std::vector<const View*> views;
  views.reserve(request_.arguments.size());
  for (const Argument& argument : request_.arguments)
    views.push_back(argument.view ? &*argument.view : nullptr);
  for (const std::vector<std::size_t>& group : sharing_groups(views)) {
    std::vector<View> members;
    members.reserve(group.size());
    for (const std::size_t index : group)
      members.push_back(*views[index]);
    const Allocation& allocation = *allocations_.emplace_back(&launch_.memory->borrow(std::move(members)));
    for (const std::size_t index : group) {
      const std::uint64_t address =
          allocation.address + (views[index]->address() - allocation.host_address(allocation.address));
      std::memcpy(&launch_.parameters[launch_.kernel->entry->variables[index].offset], &address, sizeof address);
    }
  }
  if (request_.is_cooperative) {
    Allocation* const barrier =
        launch_.memory->allocate(MemoryKind::device, LaunchRequest::grid_barrier_bytes, 0, "a cooperative launch");
    if (barrier == nullptr)
      throw std::bad_alloc{};
    barrier->define(0, barrier->bytes);
    launch_.grid_barrier = allocations_.emplace_back(barrier)->address;
  }
}

Allocation* DirectLaunch::adopt_around(std::uint64_t address) {
  std::optional<View> view = request_.buffer_around(address);
  Allocation* const allocation =
      view ? launch_.memory->adopt(reinterpret_cast<void*>(view->first()), view->end() - view->first(), 0) : nullptr;
  if (!view || allocation == nullptr)
    return nullptr;
  allocation->views.push_back(*std::move(view));
  return allocations_.emplace_back(allocation);
}

void DirectLaunch::run_to_end() {
  while (!launch_.advance())
    if (launch_.is_stationary() || launch_.has_waited_too_long()) // nothing else runs that could end the wait
      return launch_.end_as_deadlock();
}

void DirectLaunch::give_back() {
  for (Allocation* const allocation : std::exchange(allocations_, {}))
    launch_.memory->free(*allocation);
  std::fflush(stdout);
}

std::vector<std::string> DirectLaunch::run() {
  std::fesetenv(FE_DFL_ENV); // a library of the process may have had subnormal numbers flushed
  try {
    lend_arguments();
    run_to_end();
  } catch (...) {
    give_back();
    throw;
  }
  give_back();
  return std::move(texts_);
}

} // namespace weft::machine
