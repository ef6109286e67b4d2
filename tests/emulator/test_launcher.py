"""The launcher's commands for a GPU, and what it makes of a machine that lacks a vendor's headers.

The arguments are the launcher, and the build folder that has the machine.
"""

import os
import pathlib
import shlex
import subprocess
import sys
import tempfile

LAUNCHER, MACHINE = sys.argv[1], pathlib.Path(sys.argv[2])
HEADERS = MACHINE / "lib/weft/include"
SETTINGS = dict(line.split("=", 1) for line in (MACHINE / "lib/weft/launcher-settings.txt").read_text().splitlines())

PROGRAM = """#include <hip/hip_runtime.h>
#include <cstdio>
__global__ void kernel() { printf("%d lanes\\n", warpSize); }
int main() {
  hipLaunchKernelGGL(kernel, 1, 1, 0, nullptr);
  return hipDeviceSynchronize() != hipSuccess;
}
"""


def run(*command, **variables):
    return subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | variables)


def launch(settings, *command):
    return run(LAUNCHER, *(f"{name}={value}" for name, value in settings.items()), "--", *command)


def expect(result, status, text):
    assert result.returncode == status and text in result.stdout + result.stderr, result


def check_commands_for_a_gpu():
    """`echo` stands in for Clang."""
    settings = {"route": "cuda", "compiler": "echo", "architectures": "sm_80,sm_90", "gpu_flags": "flags"}
    pathlib.Path("unit.cppm").write_text("module;\nexport module unit;\n")
    pathlib.Path("a b.modmap").write_text('-x c++-module\n-fmodule-output="u.pcm"\n-fmodule-file="weft=a b/w.pcm"\n')
    plain, for_gpu = sorted(launch(settings, "echo", "@a b.modmap", "-o", "u.o", "-c", "unit.cppm").stdout.splitlines())
    assert "-fmodule-output=u.pcm -fmodule-file=weft=a b/w.pcm " in plain, plain
    for name in ("host", "sm_80", "sm_90"):
        assert f"-Xarch_{name} -fmodule-file=weft=a b/w.pcm.{name} " in for_gpu, for_gpu
        assert f"-Xarch_{name} -Wp,-fmodule-output=u.pcm.{name} " in for_gpu, for_gpu
    assert "-nogpuinc" in for_gpu and "c++-module" not in for_gpu, for_gpu

    words = shlex.split(launch(settings, "echo", "-x", "c++", "-ffast-math", "-o", "k.o", "-c", "k.cu").stdout)
    assert words[:2] == ["-x", "cuda"] and "c++" not in words and "weft/hip.hpp" in words and "-O1" in words, words
    expect(launch(settings, "env", "echo", "-DWEFT_NO_KERNELS", "-c", "k.cpp"), 0, "-DWEFT_NO_KERNELS -c k.cpp\n")

    pathlib.Path("own.modmap").write_text("-fmodule-file=weft=weft@synth_1.dir/w.bmi\n")
    expect(launch(settings, "echo", "-fno-rtti", "@own.modmap", "-c", "k.cpp"), 1, "weft's targets lack: -fno-rtti")
    expect(launch(settings | {"colour": "red"}, "echo"), 1, "no setting colour")
    expect(launch(settings, "echo", "-o"), 1, "ends after -o")


def check_missing_headers():
    compiler = SETTINGS["compiler"]
    settings = {"compiler": compiler, "cuda": SETTINGS["cuda"], "machine": MACHINE, "headers": HEADERS}
    pathlib.Path("k.hip").write_text(PROGRAM)
    command = [compiler, f"-I{HEADERS}", f"-idirafter{HEADERS}/nvidia", "-o", "k.o", "-c", "k.hip"]
    expect(launch(settings | {"cuda": "nowhere"}, *command), 1, "needs CUDA 13's headers")
    pathlib.Path("plain.cpp").write_text("int one() { return 1; }\n")
    expect(launch(settings | {"cuda": "nowhere"}, compiler, "-o", "plain.o", "-c", "plain.cpp"), 0, "")

    # Without ROCm, HIP is built as CUDA.
    expect(launch(settings | {"waves": "64"}, *command), 1, "Install libamdhip64-dev")
    expect(launch(settings, *command), 0, "")
    expect(run(compiler, "k.o", f"{MACHINE}/lib/weft/libcudart.so", f"-Wl,-rpath,{MACHINE}/lib/weft"), 0, "")
    expect(run("./a.out"), 0, "32 lanes")
    expect(run("./a.out", WEFT_EMULATED_WAVE="64"), 1, "Install libamdhip64-dev")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    check_commands_for_a_gpu()
    check_missing_headers()
