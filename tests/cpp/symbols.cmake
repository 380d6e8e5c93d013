# Fails if one of OBJECTS, the kernels of the path ISA, holds code that another path could run:
# a shared symbol outside the path's namespace, of which the linker keeps any one copy, or an
# initialiser that runs on loading.

execute_process(COMMAND "${NM}" --defined-only ${OBJECTS}
  OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(LENGTH ${ISA} length)
set(namespace "7convops${length}${ISA}")
if(NOT listing MATCHES ${namespace})
  message(FATAL_ERROR "nm lists nothing in convops::${ISA}")
endif()

string(REGEX MATCHALL " ([TWi] |t _GLOBAL__sub_I)[^\n]+" strays "${listing}")
list(FILTER strays EXCLUDE REGEX "${namespace}|__clang_call_terminate")
if(strays)
  list(JOIN strays "\n" strays)
  message(FATAL_ERROR "Code outside convops::${ISA} (c++filt decodes the names):\n${strays}")
endif()
