# Each test_*.cpp is a program, and one ctest for each vector path. test_core_*.cpp use no kernel
# and run once. The target cpp_tests builds them all; support/harness.h has their options.

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
# A linked target's flags come last, so this one follows -Wextra, as clang needs it to.
add_library(test_warnings INTERFACE)
target_compile_options(test_warnings INTERFACE -Wno-missing-field-initializers)
target_link_libraries(test_support PUBLIC convops test_warnings)
target_compile_options(test_support PUBLIC -O1 -UNDEBUG)
set_source_files_properties(support/conv_reference.cpp PROPERTIES COMPILE_OPTIONS -O3)
if(CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(test_support PUBLIC CONVOPS_TEST_EMULATOR)
endif()

set(paths)
foreach(isa portable avx2 avx512 neon)
  if(TARGET kernels_${isa})
    list(APPEND paths ${isa})
  endif()
  foreach(name ${isa} ${isa}_dot)
    if(TARGET kernels_${name})
      add_test(NAME symbols.${name} COMMAND "${CMAKE_COMMAND}" "-DNM=${CMAKE_NM}" -DISA=${name}
        "-DOBJECTS=$<TARGET_OBJECTS:kernels_${name}>" -P "${CMAKE_CURRENT_SOURCE_DIR}/symbols.cmake")
    endif()
  endforeach()
endforeach()

# Two definitions of one name link in silence, and the linker keeps either's functions. In one
# translation unit they are an error. Source files keep their names private, which clang-tidy checks.
# The bindings are left out, since each Python module has its own casters for the same types.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS
  "${PROJECT_SOURCE_DIR}/csrc/*.h" "${PROJECT_SOURCE_DIR}/cuda/*.h")
list(FILTER headers EXCLUDE REGEX "/(bindings|nvidia|simd)/[^/]+$")
list(TRANSFORM headers REPLACE ".+" "#include \"\\0\"\n")
string(JOIN "" includes ${headers})
file(CONFIGURE OUTPUT all_headers.cpp CONTENT "${includes}")
add_library(one_definition OBJECT "${CMAKE_CURRENT_BINARY_DIR}/all_headers.cpp")
target_include_directories(one_definition PRIVATE ../cuda/emulator "${PROJECT_SOURCE_DIR}")
target_link_libraries(one_definition PRIVATE convops_options)
target_compile_definitions(one_definition PRIVATE
  CONVOPS_ISA=portable CONVOPS_ISA_HEADER="simd/portable.h")
target_compile_options(one_definition PRIVATE -w)  # other targets report the warnings

add_custom_target(cpp_tests)
file(GLOB test_sources CONFIGURE_DEPENDS test_*.cpp)
foreach(source ${test_sources})
  get_filename_component(program ${source} NAME_WE)
  string(REGEX REPLACE "^test_" "" name ${program})
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE test_support)
  add_dependencies(cpp_tests ${program})
  if(name MATCHES "^core_")
    list(GET paths 0 any_path)
    add_test(NAME ${name} COMMAND ${program} --isa=${any_path})
    continue()
  endif()
  foreach(isa ${paths})
    add_test(NAME ${name}.${isa} COMMAND ${program} --isa=${isa})
    set_tests_properties(${name}.${isa} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endforeach()
