"""`cmake/workflow run` on a C++ source: it builds afresh, and fails on a finding that the program ignores."""

import os
import pathlib
import subprocess
import tempfile

WORKFLOW = pathlib.Path(__file__).resolve().parents[2] / "cmake/workflow"

PROGRAM = """#include <cuda_runtime.h>
#include "status.h"
__global__ void kernel(int* data) { *data = threadIdx.x; }
int main(int argc, char**) {
  int* data;
  cudaMalloc(&data, 4);
  kernel<<<1, argc>>>(data);
  return argc == 1 ? status + %d : 0;
}
"""

with tempfile.TemporaryDirectory() as folder:

    def expect(status, *arguments, text=""):
        command = [WORKFLOW, "run", pathlib.Path(folder, "a program.cpp"), *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == status and text in result.stderr, result

    def move_older_file_to(name, text):
        older = pathlib.Path(folder, "older")
        older.write_text(text)
        os.utime(older, (1e9, 1e9))
        older.replace(pathlib.Path(folder, name))

    move_older_file_to("status.h", "constexpr int status = 10;")
    move_older_file_to("a program.cpp", PROGRAM % 1)
    expect(11)
    move_older_file_to("a program.cpp", PROGRAM % 2)
    expect(12)
    move_older_file_to("status.h", "constexpr int status = 20;")
    expect(22)
    expect(1, "two threads", text="a program.cpp:3")
