// What test_pytorch.py calls through ctypes.
#include <dlpack/dlpack.h>

#include <functional>
#include <utility>
import weft;

namespace {
const void* result_address = nullptr;
}

extern "C" {

/// Negates PyTorch's tensor in place, and returns twice its old values in a tensor of weft's.
DLManagedTensorVersioned* doubled(DLManagedTensorVersioned* given) {
  weft::DlpackTensor<float, 2> input{given};
  weft::Tensor<float, 2> result{input.shape()};
  weft::transform_tensor(input, input, result, std::plus{});
  weft::transform_tensor(input, input, std::negate{});
  result_address = result.data();
  return weft::to_dlpack(std::move(result));
}

const void* last_address() { return result_address; }

int live_bytes() { return static_cast<int>(weft::default_pool().statistics().live_bytes); }
}
