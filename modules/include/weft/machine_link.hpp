// How the `host` platform's runtime reaches the PTX machine, in a program that has kernels of its own.
// Its streams, events and memory are then the machine's, so that the vendors' calls take them too.
// The two sides may have different C++ libraries, so nothing here owns memory or throws.
#pragma once
#include <cstddef>
#include <cstdint>

struct CUstream_st;
struct CUevent_st;

namespace weft::detail {

class MachineLink {
public:
  /// A function of the machine's library, which returns the link. From then on its findings are held for a wait.
  static constexpr const char* symbol = "weft_machine_link";

  /// The vendors' number of an error. A failed call leaves the thread's last error alone.
  using Code = int;
  static constexpr Code out_of_memory = 2, invalid_handle = 400, not_ready = 600, launch_failure = 719;

  struct Options {
    int devices, wave;
    std::size_t memory_bytes;
    double deadlock_seconds;
    bool races, barriers, masks, uninitialised, bounds, alignment, strict;
    std::int64_t (*draw_delay_microseconds)(bool is_stream_idle); ///< May be null.
  };

  struct Range {
    const void* first = nullptr;
    std::size_t bytes = 0;
  };

  /// Work of weft's own, which runs as the host's code, on a thread apart.
  struct Job {
    const char* name;
    void (*run)(void* data) = nullptr;
    void (*release)(void* data) = nullptr;
    void* data = nullptr;
    bool is_callback = false; ///< The host learns from it that earlier work is done.
    Range read = {}, written = {};
    Range pointers = {}; ///< It may write through any pointer in these bytes, which are read at once.
  };

  struct Label {
    Range name;
    std::size_t element_bytes, rank;
    const std::int64_t *shape, *strides;
  };

  enum class Memory : std::uint8_t { device, managed, pinned };

  virtual void set_options(const Options& options) = 0;
  virtual int& current_device() = 0;
  virtual void enable_peer_access(int peer) = 0;
  virtual bool has_peer_access(int device, int peer) = 0;

  virtual Code create_stream(CUstream_st** stream, int priority) = 0;
  virtual Code destroy_stream(CUstream_st* stream) = 0;
  virtual Code stream_priority(CUstream_st* stream, int* priority) = 0;
  virtual bool is_capturing(CUstream_st* stream) = 0;
  virtual Code submit(CUstream_st* stream, const Job& job) = 0;
  virtual Code create_event(CUevent_st** event) = 0;
  virtual Code destroy_event(CUevent_st* event) = 0;
  virtual Code record(CUstream_st* stream, CUevent_st* event) = 0;
  virtual Code wait(CUstream_st* stream, CUevent_st* event) = 0;
  virtual Code elapsed_milliseconds(CUevent_st* start, CUevent_st* stop, double* milliseconds) = 0;
  /// Without `waits`, these three return `not_ready` for work that is not done.
  virtual Code finish(CUstream_st* stream, bool waits) = 0;
  virtual Code finish(CUevent_st* event, bool waits) = 0;
  virtual Code finish(int device, bool waits) = 0;

  /// Returns null if there is no room. No kernel may touch the memory until parts of it are lent.
  virtual void* map(std::size_t bytes) = 0;
  virtual void unmap(void* first) = 0;
  /// The range takes the place of whatever it overlaps. Device memory starts unwritten.
  virtual void lend(Range range, Memory memory) = 0;
  /// With `is_freed`, a later access is a use after a free.
  virtual void take_back(Range range, bool is_freed) = 0;
  /// An empty name leaves the one it has.
  virtual void label(Range range, const Label& label) = 0;

  virtual Code take_last_error() = 0;
  /// These two texts last until the thread's next such call. There are no findings if that one is empty.
  virtual const char* describe(Code code) = 0;
  virtual const char* take_findings() = 0;

protected:
  ~MachineLink() = default;
};

} // namespace weft::detail
