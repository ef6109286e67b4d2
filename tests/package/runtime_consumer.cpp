#include <hip/hip_runtime.h>

#include <cstdio>
#include <vector>
import own_module;
import weft.runtime;

void set_to_seven(unsigned char* byte);
void set_to_seven_in_hip(unsigned char* byte);

__global__ void set_first(unsigned char* bytes) { *bytes = 7; }

int main() try {
  weft::Array<unsigned char> device{4};
  set_first<<<1, 1>>>(device.data());
  weft::check_hip(hipGetLastError());
  set_to_seven(device.data() + 1);
  set_to_seven_in_hip(device.data() + 2);
  set_to_seven_in_a_module(device.data() + 3);
  std::vector<unsigned char> host(4);
  weft::copy(device, host);
  return host == std::vector<unsigned char>(4, 7) ? 0 : 1;
} catch (const weft::Error& error) {
  std::puts(error.what());
  return 2;
}
