// Which vector path runs, and how a driver reaches that path's kernels.
#pragma once

#include <string_view>
#include <vector>

namespace convops {

enum class Isa { portable, avx2, avx512, neon };

const char* isa_name(Isa isa);

// The paths that this build holds and this CPU can run, slowest first.
std::vector<Isa> available_isas();

// The fastest available path, unless `select_isa` has chosen another.
Isa active_isa();

// Throws std::invalid_argument for an unknown name or a path that is not available. No call may
// be running.
void select_isa(std::string_view name);

// Each file in kernels/ is compiled once per path, and instantiates these: see simd/export.h.
// clang-format off
namespace portable { template <class Table> const Table& table(); }
namespace avx2 { template <class Table> const Table& table(); }
namespace avx512 { template <class Table> const Table& table(); }
namespace neon { template <class Table> const Table& table(); }
// clang-format on

template <class Table>
const Table& kernels() {
#if defined(CONVOPS_ONLY_ISA)
  return CONVOPS_ONLY_ISA::table<Table>();
#else
  switch (active_isa()) {
#if defined(__x86_64__)
    case Isa::avx2:
      return avx2::table<Table>();
    case Isa::avx512:
      return avx512::table<Table>();
#elif defined(__aarch64__)
    case Isa::neon:
      return neon::table<Table>();
#endif
    default:
      return portable::table<Table>();
  }
#endif
}

}  // namespace convops
