/// Runs and checks users' kernels on the CPU. Private: programs reach it through the vendors' headers in include/.
export module weft.emulator;
