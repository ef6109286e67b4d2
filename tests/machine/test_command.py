"""`weft run` on whole programs: what it builds, its exit status, and what it says of code that it cannot run."""

import os
import pathlib
import subprocess
import sys
import tempfile

WEFT, NVCC = sys.argv[1:]

PROGRAM = """#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <unistd.h>
#include "status.h"
__device__ void mark(int* data) { *data = threadIdx.x; }
__global__ void racy(int* data) { mark(data); }
__global__ void print() { printf("%5.2f|%-4d|%s|%llx|%c|%%\\n", 1.5f, -7, "text", 1ull << 40, 'x'); }
__global__ void unknown(unsigned* data) { asm volatile("multimem.st.global.b32 [%0], 1;" :: "l"(data)); }
__global__ void asserts(int value) { assert(value > 0); }
__global__ void largest(int* most, bool looks_after) {
  if (int(threadIdx.x) > *most) atomicMax(most, threadIdx.x);
  if (looks_after && *most < 0) printf("negative");
}
int main(int, char** argv) {
  int* data;
  cudaMalloc(&data, 4);
  cudaIpcMemHandle_t handle;
  switch (argv[1][0]) {
  case 'r': for (int turn = 0; turn < 100; ++turn) racy<<<1, 2>>>(data); _exit(0);
  case 'p': print<<<1, 1>>>(); puts(argv[2]); break;
  case 'u': unknown<<<1, 1>>>((unsigned*)data); break;
  case 'c': printf("%d\\n", cudaIpcGetMemHandle(&handle, data)); break;
  case 'a': asserts<<<1, 1>>>(0); cudaDeviceSynchronize(); printf("%d\\n", cudaMalloc(&data, 4)); break;
  case 'l': cudaMemset(data, 0, 4); largest<<<2, 64>>>(data, argv[2][0] == 'a'); break;
  case 's': return status + FLAG;
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
"""

SUBSCRIPTS = """#include <cstdio>
__constant__ int row_shift;
namespace {
__global__ void shifts(int member_shift, int* runs) {
  __shared__ struct { int tile[2][LENGTH], keys[LENGTH], values[LENGTH]; } own;
  const int x = threadIdx.x, y = blockIdx.x;
  own.tile[0][x] = own.tile[1][x] = own.keys[x] = own.values[x] = x;
  __syncthreads();
  int sum = 0;
  sum += own.tile[y][x + row_shift];
  sum += own.keys[MEMBER + member_shift];
  if (x == 0 && PRINTS) printf("done\\n");
  atomicAdd(runs, sum >= 0);
}
}
int main(int, char** argv) {
  int shift = atoi(argv[1]), *runs;
  cudaMemcpyToSymbol(row_shift, &shift, sizeof shift);
  cudaMallocManaged(&runs, sizeof *runs);
  *runs = 0;
  shifts<<<1, LENGTH>>>(atoi(argv[2]), runs);
  cudaDeviceSynchronize();
  return *runs == LENGTH ? 0 : 3;
}
"""

RUNTIME_COMPILATION = """#include <cuda.h>
#include <nvrtc.h>
#include <vector>
int main() {
  nvrtcProgram program;
  nvrtcCreateProgram(&program, R"(extern "C" __global__ void racy(int* out) { *out = threadIdx.x; })", "", 0, 0, 0);
  const char* option = "-arch=sm_90";
  nvrtcCompileProgram(program, 1, &option);
  size_t bytes;
  nvrtcGetCUBINSize(program, &bytes);
  std::vector<char> code(bytes);
  nvrtcGetCUBIN(program, code.data());
  void *out, *arguments[] = {&out};
  cudaMalloc(&out, 4);
  CUmodule module;
  CUfunction kernel;
  cuModuleLoadData(&module, code.data());
  cuModuleGetFunction(&kernel, module, "racy");
  return cuLaunchKernel(kernel, 1, 1, 1, 2, 1, 1, 0, nullptr, arguments, nullptr);
}
"""

with tempfile.TemporaryDirectory(suffix=" with a space") as name:
    folder = pathlib.Path(name)
    source, header, program = folder / "program.cu", folder / "status.h", folder / "program"
    source.write_text(PROGRAM)
    header.write_text("constexpr int status = 10;")

    def expect(status, texts, *arguments, **variables):
        command = [WEFT, "run", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | variables)
        assert result.returncode == status and all(text in result.stdout + result.stderr for text in texts), result
        return result

    def build(*flags):
        path = f"{pathlib.Path(NVCC).parent}:{os.environ['PATH']}"
        subprocess.run([NVCC, source, "-o", program, "-DFLAG=0", *flags], check=True, env=os.environ | {"PATH": path})

    expect(11, [], source, "status", CXXFLAGS="-DFLAG=1")
    header.write_text("constexpr int status = 20;")
    os.utime(header, (1e9, 1e9))
    expect(22, [], source, "status", CXXFLAGS="-DFLAG=2 '-DUNUSED=a b'")
    expect(1, ["program.cu(26)", "FLAG"], source, "status")
    expect(2, ["there is no file"], folder / "missing.cu")

    for flags in (["-lineinfo"], ["-G", "--compress-mode=speed"]):
        build("-cudart", "shared", "-arch=sm_90", *flags)
        race = expect(1, ["race in global memory", "program.cu:6\n    from ", "program.cu:7"], program, "race")
        assert race.stderr.count("weft:") == 1, race
        expect(0, [" 1.50|-7  |text|10000000000|x|%\n", "--help"], program, "print", "--help")
        expect(0, [], program, "look", "before")
        expect(1, ["race in global memory", "program.cu:13"], program, "look", "after")
    expect(1, ["unknown to weft: multimem.st.global.b32", "program.cu:9"], program, "unknown")
    expect(1, ["unknown to weft: the call cudaIpcGetMemHandle", "801"], program, "call")
    expect(1, ["failed assertion: value > 0", "program.cu:10", "710"], program, "assert")
    expect(1, ["had these findings:\nweft: race in global memory"], "sh", "-c", '"$0" race 2>/dev/null; true', program)

    whole = program.read_bytes()
    header_at = whole.rindex(b"\x50\xed\x55\xba\x01\x00\x10\x00")
    program.write_bytes(whole[: header_at + 20] + b"\xff\xff\xff\x7f" + whole[header_at + 24 :])
    expect(1, ["the fat binary is damaged"], program, "print", "")

    build("-cudart", "shared", "-arch=sm_90", "--no-compress")
    expect(1, ["of the PTX (-lineinfo"], program, "race")
    whole = program.read_bytes()
    program.write_bytes(whole.replace(b"st.global.u32", b"st.globl.u32 "))
    expect(1, ["unknown to weft: st.globl.u32 (the modifier .globl"], program, "race")
    program.write_bytes(whole.replace(b"%tid.x;", b"%tid.x]"))
    expect(1, ["the PTX cannot be read at its line", '";" is expected'], program, "race")

    source.write_text(PROGRAM.replace("multimem.st.global.b32 [%0], 1;", "tcgen05.fence::before_thread_sync;"))
    build("-cudart", "shared", "-gencode", "arch=compute_100a,code=compute_100a")
    expect(1, ["unknown to weft: tcgen05.fence::before_thread_sync"], program, "unknown")

    source.write_text(PROGRAM)
    build("-cudart", "shared", "-gencode", "arch=compute_90,code=sm_90")
    expect(1, ["no PTX", "-gencode arch=compute_90a,code=compute_90a"], program, "print", "")
    build("-arch=sm_90")
    expect(2, ["-cudart shared"], program, "print", "")

    source.write_text(SUBSCRIPTS)
    reads_memory = "-D LENGTH=16 -DMEMBER=own.values[x] -DPRINTS=1"
    expect(0, ["done"], source, "0", "0", CXXFLAGS=f"-arch=sm_80 {reads_memory} --use_fast_math")
    for flags, prints in ((reads_memory, 1), ("-DLENGTH=16 -DMEMBER=x -DPRINTS=0", 0)):
        for row, member, line in (("1", "0", 10), ("0", "1", 11)):
            texts = ["out of bounds: element 16 of an array of 16", f"program.cu:{line}"]
            result = expect(1, texts, source, row, member, CXXFLAGS=flags)
            assert result.stderr.count("weft:") == 1 and result.stdout.count("done") == prints, result
    source.write_text(SUBSCRIPTS + '__device__ int lane() { int y; asm("mov.u32 %0, %laneid;" : "=r"(y)); return y; }')
    expect(0, ["cannot check subscripts", "program.cu:"], source, "0", "0", CXXFLAGS=reads_memory)

    # It needs a toolkit's NVRTC, which the toolchain lacks.
    nvrtc = next(pathlib.Path("/usr/local/cuda/lib64").glob("libnvrtc.so.13"), None)
    if nvrtc is None:
        print("skipped: a program that compiles with NVRTC")
    else:
        source.write_text(RUNTIME_COMPILATION)
        flags = f"-I{nvrtc.parents[1] / 'include'} -Xlinker {nvrtc} -Xlinker -rpath={nvrtc.parent}"
        expect(1, ["race in global memory", "racy"], source, CXXFLAGS=flags)
