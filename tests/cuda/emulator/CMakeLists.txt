# The CUDA kernels and their launchers, compiled for the host. Each test_*.cpp is a program and a
# ctest named cuda.*; `_cuda_emulated` stands in for pyconvops._cuda under `pytest --emulate-cuda`.

add_library(cuda_emulated STATIC ${cuda_sources} emulator.cpp fiber.cpp runtime.cpp)
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
target_include_directories(cuda_emulated PUBLIC . "${PROJECT_SOURCE_DIR}")
target_link_libraries(cuda_emulated PUBLIC convops_options PRIVATE convops_asserts)
target_compile_options(cuda_emulated PUBLIC
  -O1 -fno-strict-aliasing -Wno-unknown-pragmas -Wno-missing-field-initializers)

add_custom_target(cuda_tests)
file(GLOB test_sources CONFIGURE_DEPENDS test_*.cpp)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  string(REGEX REPLACE "^test_" "" name ${name})
  add_executable(test_cuda_${name} ${source})
  target_link_libraries(test_cuda_${name} PRIVATE cuda_emulated test_support)
  add_dependencies(cuda_tests test_cuda_${name})
  add_test(NAME cuda.${name} COMMAND test_cuda_${name} --isa=portable)
endforeach()

if(CONVOPS_PYTHON)
  pybind11_add_module(_cuda_emulated "${PROJECT_SOURCE_DIR}/cuda/bindings/cuda_module.cpp")
  target_link_libraries(_cuda_emulated PRIVATE cuda_emulated)
  set_target_properties(_cuda_emulated PROPERTIES OUTPUT_NAME _cuda)
  add_dependencies(cuda_tests _cuda_emulated)
endif()
