module weft.kernel;
import weft.prelude.standard;

namespace weft::detail {

bool takes_cpu_paths() { return Gpu::is_emulated && !emulation_options().gpu_kernels; }

void queue_cpu_work(const StreamRef& stream, std::function<void()> work) {
  stream.add_callback([work = std::move(work), limits = plan_limits()](const Status&) {
    plan_limits() = limits;
    work();
  });
}

} // namespace weft::detail
