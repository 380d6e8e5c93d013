#include "core/isa.h"

#include <stdexcept>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace convops {
namespace {

// For a path that the CPU has.
bool cpu_has_dot_products(Isa isa) {
#if defined(CONVOPS_SIMDE)
  return isa != Isa::portable;
#elif defined(__x86_64__)
  // Clang 16 cannot ask for AVX-VNNI by name.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, isa == Isa::avx2 ? 1 : 0, &eax, &ebx, &ecx, &edx) == 0) return false;
  return (isa == Isa::avx2 && (eax & bit_AVXVNNI) != 0) ||
         (isa == Isa::avx512 && (ecx & bit_AVX512VNNI) != 0);
#elif defined(__ARM_FEATURE_DOTPROD)
  return isa == Isa::neon;
#elif defined(__aarch64__) && defined(__linux__)
  return isa == Isa::neon && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return static_cast<void>(isa), false;
#endif
}

// Set when the library loads. A static in a function has a lock, which a fork could inherit.
Isa selected_isa = available_isas().back();
bool uses_dot_products = cpu_has_dot_products(selected_isa);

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

bool has_dot_products() { return uses_dot_products; }

void allow_dot_products(bool allowed) {
  uses_dot_products = allowed && cpu_has_dot_products(selected_isa);
}

void select_isa(std::string_view name) {
  std::string choices;
  for (const Isa isa : available_isas()) {
    if (name == isa_name(isa)) {
      selected_isa = isa;
      return allow_dot_products(true);
    }
    choices += std::string(choices.empty() ? "" : ", ") + isa_name(isa);
  }
  throw std::invalid_argument("'" + std::string(name) +
                              "' is not a vector path that this CPU can run; it has " + choices);
}

}  // namespace convops
