"""What a user's project is told when it is configured. The argument is the folder of an unpacked package."""

import os
import pathlib
import subprocess
import sys
import tempfile

SOURCE = pathlib.Path(__file__).resolve().parent

with tempfile.TemporaryDirectory() as folder:
    tools = pathlib.Path(folder, "bin")
    tools.mkdir()

    def expect(status, text, gpus="", **options):
        """The runs share a build folder, so that the compilers are identified once, and each sets every option."""
        fake = tools / "nvidia-smi"
        fake.write_text(f"#!/bin/sh\nprintf '{gpus}'\n")
        fake.chmod(0o755)
        defaults = dict.fromkeys(["KERNEL_LANGUAGE", "KERNEL_LIBRARY", "MORE_SOURCES", "WEFT_GPU_ARCHITECTURES"], "")
        defaults |= {"WEFT_PLATFORM": "nvidia", "RUNTIME_ONLY": "ON", "CMAKE_CUDA_ARCHITECTURES": "OFF"}
        flags = [f"-D{name}={value}" for name, value in (defaults | options).items()]
        command = ["cmake", "-GNinja", "-S", SOURCE, "-B", f"{folder}/build", f"-DCMAKE_PREFIX_PATH={sys.argv[1]}"]
        environment = os.environ | {"PATH": f"{tools}:{os.environ['PATH']}"}
        run = subprocess.run([*command, *flags], capture_output=True, text=True, check=False, env=environment)
        assert run.returncode == status and text in " ".join((run.stdout + run.stderr).split()), run
        assert run.stderr.count("CMake Error") == status, run.stderr

    expect(0, "built for sm_90, as is the default")
    expect(0, "built for sm_89, sm_120, as this machine has", "8.9\\n12.0\\n8.9\\n")
    expect(0, "built for sm_80, sm_90a, as CMake's", "8.9\\n", CMAKE_CUDA_ARCHITECTURES="80-real;80-virtual;90a")
    expect(0, "built for sm_86, as WEFT_GPU", CMAKE_CUDA_ARCHITECTURES="80", WEFT_GPU_ARCHITECTURES="sm_86")
    expect(0, "gfx942, gfx950, gfx1100, gfx1201, as is the default", WEFT_PLATFORM="amd")
    expect(1, "imports.cu imports weft", KERNEL_LANGUAGE="CUDA", MORE_SOURCES="imports.cu")
    expect(1, "kernel.cu of kernels for a real GPU", KERNEL_LANGUAGE="CUDA", KERNEL_LIBRARY="ON", WEFT_PLATFORM="host")
    expect(0, "Build files have been written", KERNEL_LANGUAGE="CUDA", WEFT_PLATFORM="host")
