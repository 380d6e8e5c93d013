#include "support/harness.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numbers>
#include <stdexcept>
#include <utility>

#include "core/isa.h"
#include "core/threads.h"

namespace convops::test {
namespace {

constexpr int kSkipped = 77;  // ctest's SKIP_RETURN_CODE

struct Failure {
  std::string message;
};

struct Test {
  const char* name;
  void (*body)();
};

std::vector<Test>& tests() {
  static std::vector<Test> all;
  return all;
}

struct Options {
  std::vector<std::string> words, filters;
  std::string isa;
  int effort = 100;
};

Options options;
std::vector<std::string> contexts;
std::map<std::string, int> tallies;
const char* running = "";

void parse(const std::vector<std::string>& arguments) {
  if (const char* effort = std::getenv("CONVOPS_TEST_EFFORT")) options.effort = std::stoi(effort);
  for (const std::string& argument : arguments) {
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--isa=")) {
      options.isa = value;
    } else if (argument.starts_with("--only=")) {
      options.filters.push_back(value);
    } else if (argument.starts_with("--effort=")) {
      options.effort = std::stoi(value);
    } else {
      options.words.push_back(argument);
    }
  }
}

bool holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

void report_crash(int signal) {
  const auto put = [](std::string_view s) { return write(STDERR_FILENO, s.data(), s.size()); };
  put("CRASHED ");
  put(running);
  for (const std::string& context : contexts) {
    put("\n  in ");
    put(context);
  }
  put("\n");
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

bool run(const Test& test) {
  running = test.name;
  set_num_threads(2);
  const auto start = std::chrono::steady_clock::now();
  std::string problem;
  try {
    test.body();
  } catch (const Failure& failure) {
    problem = "\n  " + failure.message;
  } catch (const std::exception& error) {
    problem = text("\n  unexpected exception: ", error.what());
  }
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::printf("%-6s %-8s %s (%.2f s)%s\n", problem.empty() ? "ok" : "FAILED",
              isa_name(active_isa()), test.name, time.count(), problem.c_str());
  std::fflush(stdout);
  return problem.empty();
}

int run_all() {
  int paths = 0, ran = 0, failed = 0;
  for (const Isa isa : available_isas()) {
    if (!options.isa.empty() && options.isa != isa_name(isa)) continue;
    ++paths;
    select_isa(isa_name(isa));
    for (const Test& test : tests()) {
      const auto names_it = [&](const std::string& word) { return holds(test.name, word); };
      if (!options.words.empty() && std::ranges::none_of(options.words, names_it)) continue;
      ++ran;
      failed += run(test) ? 0 : 1;
    }
  }
  if (paths == 0) {
    std::printf("skipped: this CPU has no %s\n", options.isa.c_str());
    return kSkipped;
  }
  for (const auto& [kind, count] : tallies) std::printf("%8d cases: %s\n", count, kind.c_str());
  std::printf("%d passed, %d failed\n", ran - failed, failed);
  return failed == 0 && ran > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace

Context::Context(std::string description) { contexts.push_back(std::move(description)); }
Context::~Context() { contexts.pop_back(); }

bool selected() {
  return std::ranges::all_of(options.filters, [](const std::string& filter) {
    return std::ranges::any_of(contexts, [&](const std::string& c) { return holds(c, filter); });
  });
}

int repeats(int usual) { return std::max(1, usual * options.effort / 100); }

bool sampled(std::string_view description) {
  return Random(text("sample ", description)).between(1, 100) <= options.effort;
}

void tally(const std::string& kind) { ++tallies[kind]; }

// FNV-1a for the seed, SplitMix64 for the sequence.
Random::Random(std::string_view seed) : state_(0xCBF29CE484222325) {
  for (const char c : seed) state_ = (state_ ^ static_cast<unsigned char>(c)) * 0x100000001B3;
}

std::uint64_t Random::bits() {
  std::uint64_t z = state_ += 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

Index Random::between(Index least, Index most) {
  return least + static_cast<Index>(bits() >> 1) % (most - least + 1);
}

double Random::uniform() { return (static_cast<double>(bits() >> 12) + 0.5) * 0x1p-52; }

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

std::vector<double> Random::normals(Index count) {
  std::vector<double> values(count);
  for (double& value : values) value = normal();
  return values;
}

std::vector<double> Random::whole_numbers(Index count) {
  std::vector<double> values(count);
  for (double& value : values) value = static_cast<double>(between(-3, 3));
  return values;
}

void fail(const char* file, int line, const std::string& message) {
  std::string report = text(file, ":", line, ": ", message);
  for (const std::string& context : contexts) report += "\n  in " + context;
  throw Failure{report};
}

bool register_test(const char* name, void (*body)()) {
  tests().push_back({name, body});
  return true;
}

}  // namespace convops::test

int main(int argc, char** argv) {
  using namespace convops::test;
  parse({argv + 1, argv + argc});
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
    std::signal(signal, report_crash);
  }
  return run_all();
}
