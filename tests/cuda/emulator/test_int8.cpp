// Eight-bit layers on the emulator, against exact sums.
#include "against_cpu.h"
#include "cuda/conv/primitives.h"
#include "op_tests/int8.h"

namespace convops::test {
namespace {

using emulator::kAmpere, emulator::kHopper, emulator::kTuring;

// Returns the most scratch that the layer held.
Index check(const Int8Case& c, const cuda::Tuning& tuning = {}, int device = kHopper) {
  const Context context(text("device=", device, " scratch_bytes=", tuning.scratch_bytes,
                             " max_elements=", tuning.max_elements));
  const Int8Trial trial(c);
  if (!selected()) return 0;
  HostStream stream(device);
  cuda::tuning() = tuning;
  trial.check([&](const auto&... arguments) { cuda::int8_conv(stream, arguments...); });
  tally(text("a result of ", name(c.result.dtype)));
  return stream.peak_bytes;
}

TEST(any_geometry) {
  Random random("any_geometry");
  for (int i = 0; i < repeats(500); ++i) {
    const Int8Case c = any_int8_case(random, small_int8_geometry(random));
    check(c, {}, random.pick({kHopper, kTuring, kAmpere}));
  }
}

TEST(layers_of_networks) {
  Random random("layers_of_networks");
  for (int i = 0; i < repeats(5); ++i) {
    for (const Int8Family family : kInt8Families) {
      check(any_int8_case(random, network_int8_geometry(random, family, 100, 12)));
    }
  }
}

TEST(long_sums) {
  for (const Int8Case& c : long_int8_cases()) check(c);
}

// The tile with 64-bit sums, on values that differ and on more than one block along m and n.
TEST(long_sums_of_any_values) {
  Random random("long_sums_of_any_values");
  check(any_int8_case(random, {1, 3700, 3, 2, {same(4, 3), same(3, 3)}, PaddingMode::reflect}));
  check({.geometry = {65, kLongestInt32Sum + 1, 65}, .result = {DType::f64}});
}

TEST(epilogues) {
  for (const Int8Case& c : epilogue_int8_cases()) check(c);
}

TEST(empty) {
  for (const Int8Case& c : empty_int8_cases()) check(c, {.max_elements = 5});
}

// Past the end of a padding mode's padding come zeros, which the padded copy must hold as the zero
// point.
TEST(zeros_beyond_a_padding_mode) {
  for (const DType dtype : {DType::i8, DType::u8}) {
    const Axis longer{.size = 5, .taps = 3, .before = 1, .after = 1, .extra = 4};
    check({.geometry = {2, 3, 4, 1, {longer, longer}, PaddingMode::circular}, .first = {dtype}});
  }
}

// With low limits, small arrays are cut up as large ones are.
TEST(regions) {
  Random random("regions");
  for (int i = 0; i < repeats(60); ++i) {
    const Int8Case c = any_int8_case(random, small_int8_geometry(random));
    const Geometry& g = c.geometry;
    const Index size = size_of(c.pass == Pass::forward ? g.y_shape() : g.x_shape());
    check(c, i % 2 == 0 ? cuda::Tuning{.scratch_bytes = size}
                        : cuda::Tuning{.max_elements = size / 5});
  }
}

TEST(scratch_is_bounded) {
  const cuda::Tuning tuning{.scratch_bytes = 8192};
  Int8Case c{{2, 8, 8, 1, {same(40, 3), same(40, 3)}}, Pass::backward_input};
  CHECK(check(c, tuning) <= tuning.scratch_bytes);
  c.pass = Pass::forward;
  c.geometry.mode = PaddingMode::reflect;
  CHECK(check(c, tuning) <= 2 * tuning.scratch_bytes);
}

// The other algorithms know no zero points, and no sum is split.
TEST(forced_choices_change_nothing) {
  check({.geometry = {2, 1, 1, 8, {same(9, 3)}}}, {.kernel = "stencil"});
  check({.geometry = {2, 64, 8}}, {.kernel = "few_rows"});
  check({.geometry = {2, 64, 8}}, {.kernel = "128x128", .parts = 3});
}

}  // namespace
}  // namespace convops::test
