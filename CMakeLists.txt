cmake_minimum_required(VERSION 3.25.2)  # the first that can ask nvcc for C++20
project(pyconvops LANGUAGES CXX)

option(CONVOPS_PYTHON "Build the Python modules" ON)
option(CONVOPS_TESTS "Build the C++ tests" OFF)
option(CONVOPS_WERROR "Treat compiler warnings as errors" OFF)
option(CONVOPS_CUDA_EMULATOR "With the tests, build the CUDA kernels for the host as well" OFF)
option(CONVOPS_SIMDE "For the tests, build the x86 paths on SIMDe, to run on any CPU" OFF)
set(CONVOPS_ONLY_ISA "" CACHE STRING "For the tests, build this vector path alone")
set(CONVOPS_KERNEL_FLAGS "" CACHE STRING "More compiler flags for csrc/kernels")
set(CONVOPS_CUDA AUTO CACHE STRING "Build pyconvops._cuda: ON, OFF, or AUTO for when nvcc is found")
set(CONVOPS_MODULE_DIR "${PROJECT_SOURCE_DIR}/pyconvops" CACHE PATH "Where the Python modules go")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Each pybind11 module would otherwise be linked with LTO, which costs time and gains nothing.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

# Kernels ask for each fused multiply-add by name, so that every tile shape rounds alike.
add_library(convops_options INTERFACE)
target_include_directories(convops_options INTERFACE csrc)
target_compile_options(convops_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror=switch;-Wno-psabi;-ffp-contract=off>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${CONVOPS_WERROR}>>:-Werror>")

# The drivers and kernels assert their contracts in every build that has the tests.
add_library(convops_asserts INTERFACE)
target_compile_options(convops_asserts INTERFACE $<$<BOOL:${CONVOPS_TESTS}>:-UNDEBUG>)

file(GLOB_RECURSE driver_sources CONFIGURE_DEPENDS
  csrc/core/*.cpp csrc/elementwise/*.cpp csrc/conv/*.cpp csrc/ops/*.cpp csrc/filters/*.cpp)
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS csrc/kernels/*.cpp)
file(GLOB word_kernel_sources CONFIGURE_DEPENDS csrc/kernels/words/*.cpp)

find_package(Threads REQUIRED)
add_library(convops STATIC ${driver_sources})
target_link_libraries(convops PUBLIC convops_options Threads::Threads PRIVATE convops_asserts)
target_compile_options(convops PRIVATE $<$<CONFIG:Release>:-O2>)

# Compiles `sources` in the namespace `name`, with the remaining arguments as flags.
function(add_kernels name isa sources)
  add_library(kernels_${name} OBJECT ${sources})
  target_link_libraries(kernels_${name} PRIVATE convops_options convops_asserts)
  target_compile_definitions(kernels_${name} PRIVATE
    CONVOPS_ISA=${name} CONVOPS_ISA_HEADER="simd/${isa}.h")
  target_compile_options(kernels_${name} PRIVATE $<$<CONFIG:Release>:-O2> ${ARGN}
    ${CONVOPS_KERNEL_FLAGS})
  target_sources(convops PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

# Compiles every kernel once more, with the remaining arguments as flags. Those of kernels/words are
# compiled again with the flags after DOT_PRODUCTS as well.
function(add_vector_path isa)
  cmake_parse_arguments(path "" "" DOT_PRODUCTS ${ARGN})
  if(isa STREQUAL CONVOPS_ONLY_ISA)
    target_compile_definitions(convops PUBLIC CONVOPS_ONLY_ISA=${isa}
      $<$<BOOL:${path_DOT_PRODUCTS}>:CONVOPS_ONLY_DOT_ISA=${isa}_dot>)
  elseif(CONVOPS_ONLY_ISA)
    return()
  endif()
  add_kernels(${isa} ${isa} "${kernel_sources}" ${path_UNPARSED_ARGUMENTS})
  if(path_DOT_PRODUCTS)
    add_kernels(${isa}_dot ${isa} "${word_kernel_sources}" ${path_UNPARSED_ARGUMENTS}
      -DCONVOPS_DOT_PRODUCTS ${path_DOT_PRODUCTS})
  endif()
endfunction()

add_vector_path(portable)
if(CONVOPS_SIMDE)
  target_compile_definitions(convops PRIVATE CONVOPS_SIMDE)
  foreach(isa avx2 avx512)
    add_vector_path(${isa} -isystem "${PROJECT_SOURCE_DIR}/tests/cpp/simde" -DCONVOPS_SIMDE
      DOT_PRODUCTS -DCONVOPS_SIMDE)
  endforeach()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_vector_path(avx2 -mavx2 -mfma -mf16c DOT_PRODUCTS -mavxvnni)
  add_vector_path(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c
    DOT_PRODUCTS -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_vector_path(neon DOT_PRODUCTS -march=armv8.2-a+dotprod)
endif()

if(CONVOPS_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m pybind11 --cmakedir
    OUTPUT_VARIABLE pybind11_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(_cpu
    csrc/bindings/cpu_module.cpp csrc/bindings/client_types.cpp csrc/bindings/cython_api.cpp)
  target_link_libraries(_cpu PRIVATE convops ${CMAKE_DL_LIBS})
  target_compile_options(_cpu PRIVATE $<$<CONFIG:Release>:-O2>)
  set_target_properties(_cpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CONVOPS_MODULE_DIR}")
endif()

add_subdirectory(cuda)

if(CONVOPS_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  if(CONVOPS_CUDA_EMULATOR)
    add_subdirectory(tests/cuda/emulator)
  endif()
endif()
