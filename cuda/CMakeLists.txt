# pyconvops._cuda. The emulator compiles the same `cuda_sources`, with its own twin of nvidia/.
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS *.cpp *.cu)
list(FILTER cuda_sources EXCLUDE REGEX "/(bindings|nvidia)/[^/]+$")
set(cuda_sources ${cuda_sources} PARENT_SCOPE)

# pip hides what a build prints, so `python -m pyconvops` shows this file.
set(why_no_cuda "${CONVOPS_MODULE_DIR}/_why_no_cuda.txt")
if(CONVOPS_PYTHON)
  file(REMOVE "${why_no_cuda}")
endif()
if(NOT CONVOPS_CUDA OR NOT CONVOPS_PYTHON)
  return()
endif()

# Sets `obstacle` to what keeps the kernels from being built, if anything does. It asks nvcc itself
# for its version, because CMake stops at an old one that lacks our architectures.
function(find_obstacle)
  if(CONVOPS_CUDA STREQUAL "AUTO")
    include(CheckLanguage)
    check_language(CUDA)
  endif()
  find_program(nvcc NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc PATHS ENV CUDA_PATH
    PATH_SUFFIXES bin NO_CACHE)
  if(NOT nvcc)
    set(obstacle "nvcc was not found" PARENT_SCOPE)
    return()
  endif()
  execute_process(COMMAND "${nvcc}" --version OUTPUT_VARIABLE banner)
  if(banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS 12)
    set(obstacle "${nvcc} is version ${CMAKE_MATCH_1}, and 12 or later is needed" PARENT_SCOPE)
  elseif(CONVOPS_CUDA STREQUAL "AUTO" AND NOT CMAKE_CUDA_COMPILER)
    set(obstacle "${nvcc} failed on a test program; PYCONVOPS_CUDA=1 shows its error" PARENT_SCOPE)
  endif()
endfunction()

find_obstacle()
if(obstacle AND CONVOPS_CUDA STREQUAL "AUTO")
  message(STATUS "Building without CUDA: ${obstacle}")
  file(WRITE "${why_no_cuda}" "Built without CUDA: ${obstacle}\n")
  return()
elseif(obstacle)
  message(FATAL_ERROR "Cannot build the CUDA kernels: ${obstacle}")
endif()

# Code for sm_80 runs on 86 and 89 too. For what follows sm_90, the driver compiles its PTX.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80 90a-real)
endif()
enable_language(CUDA)

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

add_library(cuda_drivers OBJECT nvidia/runtime.cu ${cuda_sources})
target_include_directories(cuda_drivers PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(cuda_drivers PUBLIC convops_options PRIVATE convops_asserts)
# With the tests, a kernel that spills registers fails the build. Diagnostic 128 is for loops
# that some instance of a template never reaches.
target_compile_options(cuda_drivers PUBLIC
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O2>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-diag-suppress=128;-Xfatbin=-compress-all>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${CONVOPS_TESTS}>>:-Xptxas=--warn-on-spills;-Werror=all-warnings>")

pybind11_add_module(_cuda bindings/cuda_module.cpp)
target_link_libraries(_cuda PRIVATE cuda_drivers)
set_target_properties(_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CONVOPS_MODULE_DIR}")
