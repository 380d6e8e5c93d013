// The functions of pyconvops/cython_api.pxd.
#pragma once

#include <array>

namespace convops::client {

struct Function {
  const char* name;
  const char* signature;  // as Cython spells it; a client refuses any other
  void* address;
};

std::array<Function, 6> functions();

}  // namespace convops::client
