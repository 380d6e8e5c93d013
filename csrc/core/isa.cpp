#include "core/isa.h"

#include <stdexcept>
#include <string>

namespace convops {
namespace {

// Set when the library loads. A static in a function has a lock, which a fork could inherit.
Isa selected_isa = available_isas().back();

}  // namespace

const char* isa_name(Isa isa) {
  constexpr const char* kNames[] = {"portable", "avx2", "avx512", "neon"};
  return kNames[static_cast<int>(isa)];
}

std::vector<Isa> available_isas() {
  std::vector<Isa> isas{Isa::portable};
#if defined(CONVOPS_ONLY_ISA)
  isas = {Isa::CONVOPS_ONLY_ISA};  // a build for tests, perhaps emulated
#elif defined(__x86_64__)
  __builtin_cpu_init();  // since this may run before the compiler's own constructor
  // These also ask whether the system saves the wide registers. Every CPU with AVX2 has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isas;
  isas.push_back(Isa::avx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    isas.push_back(Isa::avx512);
  }
#elif defined(__aarch64__)
  isas.push_back(Isa::neon);
#endif
  return isas;
}

Isa active_isa() { return selected_isa; }

void select_isa(std::string_view name) {
  std::string choices;
  for (const Isa isa : available_isas()) {
    if (name == isa_name(isa)) {
      selected_isa = isa;
      return;
    }
    choices += std::string(choices.empty() ? "" : ", ") + isa_name(isa);
  }
  throw std::invalid_argument("'" + std::string(name) +
                              "' is not a vector path that this CPU can run; it has " + choices);
}

}  // namespace convops
