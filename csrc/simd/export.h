// How a kernel file hands its table to the drivers. It defines
//
//   static constexpr Table make_table(Tag<Table>);
//
// and instantiates `table<Table>()`. All else in the file has internal linkage or lives in the
// path's namespace, and none of it uses the standard library's inline functions: the linker keeps
// one copy of those, and it could be the one that holds AVX-512 instructions.
#pragma once

namespace convops::CONVOPS_ISA {

template <class Table>
struct Tag {};

template <class Table>
const Table& table() {
  static constexpr Table kTable = make_table(Tag<Table>{});
  return kTable;
}

}  // namespace convops::CONVOPS_ISA
