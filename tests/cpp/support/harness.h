// A small test harness. Each program takes
//
//   WORD ...       only the tests whose names hold one of these words
//   --isa=NAME     only this vector path, and not each one that the CPU has
//   --only=TEXT    only the cases whose descriptions hold TEXT; given twice, those that hold both
//   --effort=N     N percent of the usual cases (default: $CONVOPS_TEST_EFFORT, or 100)
//
// A test ends at its first failed check. That, or a crash, prints every live Context.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "core/array.h"

namespace convops::test {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  stream.precision(17);
  (stream << ... << parts);
  return stream.str();
}

// Names the case being checked, while it lives.
class Context {
 public:
  explicit Context(std::string description);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
};

// Whether the live Contexts, together, pass the --only filters.
bool selected();

// How many random cases to run, where `usual` is the number at the usual effort.
int repeats(int usual);

// Whether the effort reaches to this case of a sweep.
bool sampled(std::string_view description);

// Counts one more case of a kind, for the summary.
void tally(const std::string& kind);

// The same sequence on every platform.
class Random {
 public:
  explicit Random(std::string_view seed);

  std::uint64_t bits();
  Index between(Index least, Index most);  // both included
  bool one_in(Index n) { return between(1, n) == 1; }
  double uniform();  // above 0, below 1
  double normal();

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(1, static_cast<Index>(choices.size())) - 1];
  }

  std::vector<double> normals(Index count);
  std::vector<double> whole_numbers(Index count);  // -3 to 3, so that sums of products are exact

 private:
  std::uint64_t state_;
};

[[noreturn]] void fail(const char* file, int line, const std::string& message);
bool register_test(const char* name, void (*body)());

}  // namespace convops::test

#define TEST(name)                                        \
  static void test_##name();                              \
  [[maybe_unused]] static const bool registered_##name =  \
      ::convops::test::register_test(#name, test_##name); \
  static void test_##name()

#define FAIL(...) ::convops::test::fail(__FILE__, __LINE__, ::convops::test::text(__VA_ARGS__))

#define CHECK(...) ((__VA_ARGS__) ? void() : FAIL(#__VA_ARGS__))

#define CHECK_EQ(actual, expected)                                      \
  do {                                                                  \
    const auto actual_value = (actual);                                 \
    const auto expected_value = (expected);                             \
    if (!(actual_value == expected_value)) {                            \
      FAIL(#actual " is ", actual_value, ", and not ", expected_value); \
    }                                                                   \
  } while (false)

#define CHECK_THROWS(Exception, ...)            \
  do {                                          \
    try {                                       \
      __VA_ARGS__;                              \
    } catch (const Exception&) {                \
      break;                                    \
    }                                           \
    FAIL(#__VA_ARGS__ " threw no " #Exception); \
  } while (false)
