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

// Whether the active path has dot products of bytes: VNNI on x86, and `sdot` on Arm.
bool has_dot_products();
// For tests, which run without them too. No call may be running.
void allow_dot_products(bool allowed);

// Each file in kernels/ is compiled once per path, and instantiates these: see simd/export.h.
// clang-format off
namespace portable { template <class Table> const Table& table(); }
namespace avx2 { template <class Table> const Table& table(); }
namespace avx512 { template <class Table> const Table& table(); }
namespace neon { template <class Table> const Table& table(); }
// Those in kernels/words/ are compiled again for each path with its dot products.
namespace avx2_dot { template <class Table> const Table& table(); }
namespace avx512_dot { template <class Table> const Table& table(); }
namespace neon_dot { template <class Table> const Table& table(); }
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

// A table of kernels/words/, with dot products where there are any.
template <class Table>
const Table& dot_kernels() {
#if defined(CONVOPS_ONLY_DOT_ISA)
  if (has_dot_products()) return CONVOPS_ONLY_DOT_ISA::table<Table>();
#elif defined(__x86_64__) && !defined(CONVOPS_ONLY_ISA)
  if (has_dot_products()) {
    return active_isa() == Isa::avx2 ? avx2_dot::table<Table>() : avx512_dot::table<Table>();
  }
#elif defined(__aarch64__) && !defined(CONVOPS_ONLY_ISA)
  if (has_dot_products()) return neon_dot::table<Table>();
#endif
  return kernels<Table>();
}

}  // namespace convops
