#include <atomic>
#include <map>
#include <mutex>

#include "binding.hpp"

namespace binding {
namespace {

std::atomic<std::size_t> most_idle_bytes = std::size_t{224} << 20; // with the kernels' code, under 256 MiB

/// The pool serves smaller blocks sooner, from what it may keep.
constexpr std::size_t least_borrowed_bytes = std::size_t{4} << 20;

thread_local const DLPackExchangeAPI* lender = nullptr;

const DLPackExchangeAPI* exchange_api_of(const std::string& library) {
  static auto* const known = new std::map<std::string, const DLPackExchangeAPI*>;
  if (const auto found = known->find(library); found != known->end())
    return found->second;
  const nb::object capsule = call_python("weft._exchange", "exchange_api", library);
  constexpr const char* name = "dlpack_exchange_api";
  const auto* const api = static_cast<const DLPackExchangeAPI*>(
      PyCapsule_IsValid(capsule.ptr(), name) != 0 ? PyCapsule_GetPointer(capsule.ptr(), name) : nullptr);
  return (*known)[library] = api != nullptr && api->header.version.major == DLPACK_MAJOR_VERSION ? api : nullptr;
}

DLDevice dlpack_device_of(int device) {
  const weft::ScopedDevice scope{device};
  return core::dlpack_device(core::SpaceKind::device);
}

/// A device's default resource. What is freed during a call stays in the pool until the call ends.
class SharingResource : public core::ResourceCalls<SharingResource> {
public:
  using Space = weft::DeviceSpace;

  void* acquire(const core::Request& request) {
    void* const block = may_borrow(request) ? borrow_block(request) : nullptr;
    return block != nullptr ? block : core::allocate_from(upstream_, request);
  }

  void release(void* pointer, const core::Request& request) noexcept {
    if (DLManagedTensorVersioned* const loan = request.bytes >= least_borrowed_bytes ? end_loan(pointer) : nullptr) {
      if (request.stream != nullptr && *request.stream != stream_)
        core::StreamPoint{*request.stream}.wait_quietly();
      return loan->deleter(loan);
    }
    core::deallocate_to(upstream_, pointer, request);
    if (!is_inside_call())
      give_back();
  }

  void give_back() noexcept {
    const weft::PoolStatistics held = pool_.statistics();
    if (const std::size_t most = most_idle_bytes; held.reserved_bytes > held.live_bytes + most)
      static_cast<void>(weft::try_call([&] {
        const weft::ScopedDevice scope{device_};
        pool_.trim(held.live_bytes + most);
      }));
  }

private:
  /// The lender's blocks are free in the order of the default stream alone. Without pooling, tools must see each block.
  [[nodiscard]] bool may_borrow(const core::Request& request) const {
    return lender != nullptr && request.bytes >= least_borrowed_bytes && request.stream != nullptr &&
           *request.stream == stream_ && upstream_ == weft::ResourceRef<Space>{pool_};
  }

  /// Returns null if the lender has no room. The pool then tries, and says what is missing.
  void* borrow_block(const core::Request& request) {
    auto length = static_cast<std::int64_t>(request.bytes);
    DLTensor wanted{nullptr, dlpack_device_of(device_), 1, {kDLUInt, 8, 1}, &length, nullptr, 0};
    DLManagedTensorVersioned* loan = nullptr;
    if (lender->managed_tensor_allocator(&wanted, &loan, nullptr, [](void*, const char*, const char*) {}) != 0)
      return nullptr;
    void* const block = static_cast<std::byte*>(loan->dl_tensor.data) + loan->dl_tensor.byte_offset;
    if (block == nullptr || reinterpret_cast<std::uintptr_t>(block) % request.alignment != 0) {
      loan->deleter(loan);
      return nullptr;
    }
    const std::scoped_lock lock{mutex_};
    loans_[block] = loan;
    return block;
  }

  DLManagedTensorVersioned* end_loan(void* block) {
    const std::scoped_lock lock{mutex_};
    const auto loan = loans_.extract(block);
    return loan ? loan.mapped() : nullptr;
  }

  int device_ = weft::current_device();
  weft::StreamRef stream_ = weft::default_stream(device_);
  weft::ResourceRef<Space> upstream_ = weft::default_resource();
  decltype(weft::default_pool<Space>()) pool_ = weft::default_pool<Space>();
  std::mutex mutex_;
  std::map<void*, DLManagedTensorVersioned*> loans_;
};

/// By device. They are never destroyed, since a framework may keep a tensor until after Python has ended.
std::atomic<SharingResource*> resources[64];

} // namespace

void share_memory_of(int device) {
  const weft::ScopedDevice scope{device};
  if (resources[device] != nullptr)
    return;
  resources[device] = new SharingResource;
  weft::set_default_resource<weft::DeviceSpace>(*resources[device]);
}

void give_back_idle_memory() noexcept {
  for (SharingResource* const resource : resources)
    if (resource != nullptr)
      resource->give_back();
}

std::int64_t keep_idle_memory(std::int64_t bytes) {
  weft::check(bytes >= 0, "keep_idle_memory: {} bytes cannot be kept", bytes);
  const WithoutGil released;
  return static_cast<std::int64_t>(most_idle_bytes.exchange(bytes));
}

ScopedLender::ScopedLender(const std::string& library, int device) : outer_{lender} {
  const DLPackExchangeAPI* const api = device == cpu || weft::Gpu::is_emulated ? nullptr : exchange_api_of(library);
  void* stream = nullptr;
  const bool shares_the_stream = api != nullptr &&
                                 api->current_work_stream(dlpack_device_of(device).device_type, device, &stream) == 0 &&
                                 stream == nullptr;
  lender = shares_the_stream ? api : nullptr;
}

ScopedLender::~ScopedLender() { lender = outer_; }

} // namespace binding
