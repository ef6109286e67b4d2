// On the `host` platform, where CUDA's headers were not found.
#error                                                                                                                 \
    "weft: kernels need CUDA 13's headers. Build inside `cmake/workflow exec`, or install cuda-toolkit-13 and set WEFT_NVCC."
