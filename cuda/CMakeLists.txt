# pyconvops._cuda. The emulator compiles the same `cuda_sources`, with its own twin of nvidia/.
file(GLOB cuda_sources CONFIGURE_DEPENDS
  frame/*.cpp frame/*.cu conv/*.cpp conv/*.cu ops/*.cpp ops/*.cu)
set(cuda_sources ${cuda_sources} PARENT_SCOPE)

if(NOT CONVOPS_CUDA OR NOT CONVOPS_PYTHON)
  return()
endif()

# Code for sm_80 runs on 86 and 89 too. For what follows sm_90, the driver compiles its PTX.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80 90a-real)
endif()

if(CONVOPS_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    message(STATUS "No working nvcc: building without CUDA")
    return()
  endif()
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  if(NOT CONVOPS_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "The CUDA kernels need nvcc 12 or later, not ${CMAKE_CUDA_COMPILER_VERSION}")
  endif()
  message(WARNING "nvcc ${CMAKE_CUDA_COMPILER_VERSION} is older than 12: building without CUDA")
  return()
endif()

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

pybind11_add_module(_cuda bindings/cuda_module.cpp nvidia/runtime.cu ${cuda_sources})
target_include_directories(_cuda PRIVATE . nvidia)
target_link_libraries(_cuda PRIVATE convops_options)
# With the tests, a kernel that spills registers fails the build. Diagnostic 128 is for loops
# that some instance of a template never reaches.
target_compile_options(_cuda PRIVATE
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O2>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-diag-suppress=128;-Xfatbin=-compress-all>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${CONVOPS_TESTS}>>:-Xptxas=--warn-on-spills;-Werror=all-warnings>")
set_target_properties(_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CONVOPS_MODULE_DIR}")
