#include <exception>

#include "binding.hpp"

namespace {

namespace core = weft::detail;

PyObject* python_error_for(weft::ErrorCode code) {
  switch (code) {
  case weft::ErrorCode::invalid_argument:
  case weft::ErrorCode::overflow: return PyExc_ValueError;
  case weft::ErrorCode::out_of_memory: return PyExc_MemoryError;
  case weft::ErrorCode::file: return PyExc_OSError;
  case weft::ErrorCode::check_failed: return PyExc_AssertionError;
  default: return PyExc_RuntimeError;
  }
}

} // namespace

NB_MODULE(_native, module) {          // NOLINT: the macro's own code
  nanobind::set_leak_warnings(false); // a framework may keep a tensor until after Python has ended
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const weft::Error& error) {
      PyErr_SetString(python_error_for(error.code()), error.what());
    }
  });
  module.attr("platform") = std::string{weft::Gpu::is_emulated ? "host" : weft::Gpu::name};
  module.attr("version") = nanobind::make_tuple(weft::version.major, weft::version.minor, weft::version.patch);
#ifdef __x86_64__
  module.attr("can_run_machine") = __builtin_cpu_supports("x86-64-v3") != 0;
#else
  module.attr("can_run_machine") = true;
#endif
  binding::watch_process();
  module.def("keep_idle_memory", binding::keep_idle_memory, nanobind::arg("bytes"));
  core::set_report_language(core::Language::python);
  binding::bind_options(module);
  binding::bind_tensor(module);
  binding::bind_quantize(module);
  binding::bind_references(module);
  binding::bind_function_noise(module);
  binding::bind_compare(module);
  binding::bind_guards(module);
  binding::bind_timer(module);
}
