// Eight-bit layers against exact sums, under every algorithm, with dot products and without.
#include "conv/plan.h"
#include "core/threads.h"
#include "op_tests/int8.h"

namespace convops::test {
namespace {

using Integers = Int8Case::Integers;

// The settings of one run, which last while it lives.
struct Settings {
  Settings(const std::string& algorithm, bool dot_products, int threads) {
    cpu::force_conv_algorithm(algorithm);
    allow_dot_products(dot_products);
    set_num_threads(threads);
  }
  ~Settings() {
    cpu::force_conv_algorithm("");
    allow_dot_products(true);
    set_num_threads(usual_threads);
  }
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  const int usual_threads = num_threads();
};

std::vector<std::string> algorithms_for(const ConvProblem& problem, Pass pass,
                                        const ConvArrays& arrays) {
  const auto& [result, first, w] = arrays;
  const bool is_forward = pass == Pass::forward;
  std::vector<std::string> names;
  for (const cpu::Candidate& candidate : cpu::conv_candidates(
           problem, pass, is_forward ? first : result, w, is_forward ? result : first)) {
    names.push_back(candidate.algorithm);
  }
  return names;
}

// Every algorithm must give the same bits as the usual choice, whatever the threads.
void check(const Int8Case& c) {
  const Int8Trial trial(c);
  if (!selected()) return;
  Random random(describe(c));
  std::vector<std::string> algorithms;
  const auto run = [&](const std::string& algorithm, bool dot_products) {
    const int threads = static_cast<int>(random.pick({1, 2, 3, 7}));
    const bool is_constant = random.one_in(3);
    const Context context(text("algorithm=", algorithm, " dot_products=", dot_products,
                               " threads=", threads, " constant=", is_constant));
    const Settings settings(algorithm, dot_products, threads);
    tally(text(algorithm.empty() ? "auto" : algorithm, has_dot_products() ? ", dot products" : ""));
    return trial.check(
        [&](const ConvProblem& problem, Pass pass, const ConvArrays& arrays, const auto&... rest) {
          if (algorithm.empty()) algorithms = algorithms_for(problem, pass, arrays);
          const auto weights = is_constant ? std::make_shared<cpu::SharedWeights>() : nullptr;
          const cpu::ConvPlan plan(problem, pass, arrays, rest..., weights);
          CHECK(plan.serves(arrays, rest...));
          plan.run(arrays, rest...);
        });
  };
  const Values usual = run("", true);
  const auto are_same = [](double a, double b) {
    return a == b || (std::isnan(a) && std::isnan(b));
  };
  for (const std::string& algorithm : algorithms) {
    CHECK(std::ranges::equal(run(algorithm, true), usual, are_same));
    if (!has_dot_products() || random.one_in(2)) continue;
    CHECK(std::ranges::equal(run(algorithm, false), usual, are_same));
  }
}

TEST(any_geometry) {
  Random random("any_geometry");
  for (int i = 0; i < repeats(500); ++i) check(any_int8_case(random, small_int8_geometry(random)));
}

TEST(layers_of_networks) {
  Random random("layers_of_networks");
  for (int i = 0; i < repeats(12); ++i) {
    for (const Int8Family family : kInt8Families) {
      check(any_int8_case(random, network_int8_geometry(random, family, 100, 16)));
    }
  }
}

TEST(depthwise) {
  Random random("depthwise");
  for (int i = 0; i < repeats(100); ++i) {
    Geometry g = small_int8_geometry(random);
    g.batch = g.in = g.out = 1;
    g.groups = random.between(2, g.axes.size() > 2 ? 20 : random.pick({40, 150}));
    check(any_int8_case(random, g));
  }
}

// Several blocks of channels, and several tasks.
TEST(wide_layers) {
  Random random("wide_layers");
  for (int i = 0; i < repeats(3); ++i) {
    check(any_int8_case(random, {3, random.between(2050, 2600), 37, 1, {valid(5, 1)}}));
    check(any_int8_case(random, {1, random.between(520, 700), 18, 1, {same(5, 3), same(6, 3)}}));
    check(any_int8_case(random, {1, 1, 1, random.between(600, 1100), {same(7, 3), same(7, 3)}}));
    check(any_int8_case(random, {1, 8, 20, 1, {same(60, 3), same(50, 3)}}));
  }
}

// As a matrix product has them, with the outputs adjacent.
TEST(transposed_weights) {
  Random random("transposed_weights");
  for (int i = 0; i < repeats(20); ++i) {
    Int8Case c = any_int8_case(
        random, {random.between(1, 9), random.between(1, 300), random.between(1, 300)});
    c.second.layout = c.pass == Pass::forward ? Layout::fortran : Layout::c_order;
    check(c);
  }
}

// Winograd reads a large window in strips of words, which start and end within the groups.
TEST(groups_that_end_in_part_of_a_word) {
  for (const Index channels : {33, 41}) {
    const Axis dilated{.size = 48, .taps = 3, .dilation = 8};
    check({.geometry = {1, channels, 4, 3, {dilated, dilated}},
           .first = {DType::u8, Layout::channels_last},
           .symmetric_weights = true});
  }
}

// Past float32's whole numbers, past the table of taps, and past that of phases.
TEST(layers_in_parts) {
  Random random("layers_in_parts");
  for (int i = 0; i < repeats(4); ++i) {
    check(any_int8_case(random, {1, 1, 1, 2, {same(26, 25), same(30, 23)}}));
    check(any_int8_case(random, {1, 2, 2, 1, {valid(4300, 4200)}}));
    Int8Case c = any_int8_case(random, {1, 2, 3, 2, {{900, 310, 0, 0, 300}}});
    c.pass = Pass::backward_input;
    check(c);
  }
}

// Each count of channels lies at or just past the end of some algorithm's range.
TEST(extreme_values) {
  for (const Index channels : {28, 29, 57, 58, 917, 918, 1827, 1828}) {
    for (const Integers integers :
         {Integers::most_positive, Integers::most_negative, Integers::extremes}) {
      for (const bool is_symmetric : {false, true}) {
        const Int8Case c{.geometry = {1, channels, 2, 1, {same(8, 3), same(8, 3)}},
                         .first = {DType::u8, Layout::channels_last},
                         .integers = integers,
                         .symmetric_weights = is_symmetric};
        if (sampled(describe(c))) check(c);
      }
    }
  }
}

TEST(long_sums) {
  for (const Int8Case& c : long_int8_cases()) check(c);
  Random random("long_sums");
  check(any_int8_case(random, {2, kLongestInt32Sum + 7, 3, 2, {same(2, 2)}}));
}

TEST(epilogues) {
  for (const Int8Case& c : epilogue_int8_cases()) {
    if (sampled(describe(c))) check(c);
  }
}

TEST(empty) {
  for (const Int8Case& c : empty_int8_cases()) check(c);
}

}  // namespace
}  // namespace convops::test
