#include <vector>
import weft.runtime;

#ifndef WEFT_PLATFORM_HOST
__global__ void set_first(unsigned char* bytes) { *bytes = 7; }
#endif

int main() {
  weft::Array<unsigned char> device{3};
  weft::fill_bytes(device, 7);
#ifndef WEFT_PLATFORM_HOST
  set_first<<<1, 1>>>(device.data());
#endif
  std::vector<unsigned char> host(3);
  weft::copy(device, host);
  return host == std::vector<unsigned char>(3, 7) ? 0 : 1;
}
