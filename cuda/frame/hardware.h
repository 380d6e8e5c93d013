// The hardware that the kernels are compiled for: a GPU under nvcc, and else the tests' emulator.
#pragma once

#ifdef __CUDACC__
#include "cuda/nvidia/hardware.h"
#else
#include "emulated_hardware.h"
#endif
