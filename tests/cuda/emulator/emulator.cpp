#include "emulator.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

#include "fiber.h"
#include "runtime.h"

namespace emulator {

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr int kWarp = 32, kMaxThreads = 1024, kMaxShared = 227 * 1024, kMaxExchange = 64;
constexpr int kPoison = 0xFF;  // NaN in every float type, and an offset of -1
constexpr int kFence = 4096;   // bytes after shared memory that must stay poisoned

enum class State { ready, at_warp_barrier, at_block_barrier, finished };

struct Copy {
  void* target;
  const void* source;
  int bytes, group;
};

struct Thread {
  Fiber fiber;
  State state = State::finished;
  int exchanges = 0, groups = 0;
  std::vector<Copy> copies;
  Product product{};
};

struct Machine {
  std::mutex mutex;
  std::vector<Thread> threads = std::vector<Thread>(kMaxThreads);
  const std::function<void()>* kernel = nullptr;
  const char* failure = nullptr;
  int shared_bytes = 0, architecture = 0;
  bool awaited = false;
  alignas(1024) unsigned char shared[kMaxShared + kFence] = {};
  // Lanes write one while slower ones still read the other.
  alignas(16) unsigned char exchanged[2][kWarp * kMaxExchange] = {};

  std::map<std::pair<const char*, int>, std::string> sites;
  std::set<std::string> barriers;
  std::string removed_barrier;
} machine;

Thread& current() { return machine.threads[threadIdx.x]; }

void wait_as(State state) {
  current().state = state;
  current().fiber.suspend();
}

void barrier(State state, const char* file, int line) {
  std::string& site = machine.sites[{file, line}];
  if (site.empty()) site = std::string(std::strrchr(file, '/') + 1) + ":" + std::to_string(line);
  if (lane() == 0) machine.barriers.insert(site);
  if (site != machine.removed_barrier) wait_as(state);
}

// Runs a warp until it is finished or at the block's barrier.
void run_warp(int first, int lanes, bool backwards) {
  Thread* const warp = &machine.threads[first];
  for (;;) {
    for (int i = 0; i < lanes; ++i) {
      threadIdx.x = first + (backwards ? lanes - 1 - i : i);
      if (current().state == State::ready) current().fiber.resume();
      if (machine.failure != nullptr) throw std::runtime_error(machine.failure);
    }
    const auto waiting = std::count_if(
        warp, warp + lanes, [](const Thread& t) { return t.state == State::at_warp_barrier; });
    if (waiting == 0) return;
    if (waiting != lanes) throw std::runtime_error("some lanes miss an operation of their warp");
    for (int i = 0; i < lanes; ++i) warp[i].state = State::ready;
  }
}

void run_block(bool backwards) {
  const int count = static_cast<int>(blockDim.x), warps = (count + kWarp - 1) / kWarp;
  Thread* const threads = machine.threads.data();
  std::memset(machine.shared, kPoison, machine.shared_bytes);
  for (int i = 0; i < count; ++i) {
    threads[i].exchanges = threads[i].groups = 0;
    threads[i].copies.clear();
    threads[i].product = {};
    threads[i].fiber.start([] {
      (*machine.kernel)();
      wait_as(State::finished);
    });
  }
  for (;;) {
    for (int i = 0; i < count; ++i) threads[i].state = State::ready;
    for (int i = 0; i < warps; ++i) {
      const int first = kWarp * (backwards ? warps - 1 - i : i);
      run_warp(first, std::min(kWarp, count - first), backwards);
    }
    const auto finished = std::count_if(threads, threads + count,
                                        [](const Thread& t) { return t.state == State::finished; });
    if (finished == count) return;
    if (finished > 0) throw std::runtime_error("some threads miss a barrier of their block");
  }
}

void require_shared(const void* address, int bytes = 16, int alignment = 16) {
  const auto* byte = static_cast<const unsigned char*>(address);
  require(byte >= machine.shared && byte + bytes <= machine.shared + machine.shared_bytes,
          "address outside shared memory");
  require_aligned(address, alignment);
}

}  // namespace

void run_grid(const convops::cuda::LaunchConfig& launch, const std::function<void()>& kernel) {
  const dim3 blocks(launch.blocks), threads(launch.threads);
  const int shared_bytes = launch.shared_bytes;
  const std::lock_guard lock(machine.mutex);
  if (blocks.x == 0 || threads.x == 0 || threads.x > kMaxThreads ||
      shared_bytes > launch.max_shared_bytes) {
    throw std::runtime_error("the launch is beyond the device's limits");
  }
  int ordinal = 0;
  cudaGetDevice(&ordinal);
  if (ordinal != launch.device) throw std::runtime_error("the stream is of another device");
  machine.kernel = &kernel;
  machine.failure = nullptr;
  machine.shared_bytes = shared_bytes;
  machine.architecture = compiled_architecture(launch.device);
  machine.awaited = false;
  unsigned char* const fence = machine.shared + shared_bytes;
  std::memset(fence, kPoison, kFence);
  gridDim = blocks;
  blockDim = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks.x; ++blockIdx.x) run_block(blockIdx.x % 2 == 1);
  if (std::count(fence, fence + kFence, kPoison) != kFence) {
    throw std::runtime_error("write past the end of shared memory");
  }
  if (launch.starts_early && !machine.awaited)
    throw std::runtime_error("an early kernel does not wait");
}

void fail(const char* reason) {
  machine.failure = reason;
  for (;;) wait_as(State::finished);
}

int architecture() { return machine.architecture; }
void await_previous_kernel() { machine.awaited = true; }
void* shared_memory() { return machine.shared; }
void block_barrier(const char* file, int line) { barrier(State::at_block_barrier, file, line); }
void warp_barrier(const char* file, int line) { barrier(State::at_warp_barrier, file, line); }

const void* exchange_bytes(const void* mine, std::size_t size) {
  require(size <= kMaxExchange, "too much to exchange");
  unsigned char* const all = machine.exchanged[current().exchanges++ % 2];
  std::memcpy(all + lane() * size, mine, size);
  wait_as(State::at_warp_barrier);
  return all;
}

void start_copy(void* shared, const void* global_or_null, int bytes) {
  require_shared(shared, bytes, bytes);
  std::memset(shared, kPoison, bytes);
  current().copies.push_back({shared, global_or_null, bytes, current().groups});
}

void commit_copies() { ++current().groups; }

void finish_copies(int pending_groups) {
  const int end = current().groups - pending_groups;
  std::erase_if(current().copies, [&](const Copy& copy) {
    if (copy.group >= end) return false;
    copy.source ? std::memcpy(copy.target, copy.source, copy.bytes)
                : std::memset(copy.target, 0, copy.bytes);
    return true;
  });
}

void load_matrices(std::uint32_t (&matrices)[4], const void* row, bool transposed) {
  using Row = std::array<std::uint16_t, 8>;
  require_shared(row);
  Row mine;
  std::memcpy(&mine, row, sizeof mine);
  const int across = lane() / 4, along = lane() % 4 * 2;
  const Row* rows = exchange(mine);
  for (std::uint32_t& pair : matrices) {
    const auto at = [&](int i) { return transposed ? rows[i][across] : rows[across][i]; };
    pair = at(along) | std::uint32_t{at(along + 1)} << 16;
    rows += 8;
  }
}

// Each register holds two neighbours along k. Lane 4 * i + j has, of an 8x8 matrix, pair j of row i
// of a, or of column i of b. Those of a go down, then across.
void multiply_matrices(float (&c)[4], const std::array<std::uint32_t, 6>& a_and_b,
                       float (*widen)(std::uint16_t)) {
  std::array<std::array<float, 2>, 6> mine;
  for (int i = 0; i < 6; ++i) mine[i] = {widen(a_and_b[i] & 0xFFFF), widen(a_and_b[i] >> 16)};
  const auto* lanes = exchange(mine);
  for (int i = 0; i < 4; ++i) {
    const int row = lane() / 4, column = lane() % 4 * 2 + i % 2;
    for (int pair = 0; pair < 8; ++pair) {
      const auto& a = lanes[4 * row + pair % 4][pair / 4 * 2 + i / 2];
      const auto& b = lanes[4 * column + pair % 4][4 + pair / 4];
      c[i] += a[0] * b[0] + a[1] * b[1];
    }
  }
}

void start_product(const Product& product) {
  constexpr int kPanelBytes = 8192;
  require(current().product.sums == nullptr, "the last product has not been waited for");
  require_shared(product.a, kPanelBytes, 1024);
  require_shared(product.b, kPanelBytes * product.count / 32, 1024);
  current().product = product;
}

void finish_product() {
  const Product p = std::exchange(current().product, {});
  const auto line_of = [&](const void* panels, bool k_major, int index) {
    const auto* panel = static_cast<const std::uint16_t*>(panels) + index / 64 * 64 * 64;
    std::array<float, 64> values;
    for (int k = 0; k < 64; ++k) {
      const int line = k_major ? index % 64 : k, place = k_major ? k : index % 64;
      values[k] = p.widen(panel[line * 64 + (place ^ line % 8 * 8)]);
    }
    return values;
  };
  if (p.sums == nullptr) return;
  const int row = static_cast<int>(threadIdx.x) % 128 / kWarp * 16 + lane() / 4;
  const std::array rows{line_of(p.a, p.k_major_a, row), line_of(p.a, p.k_major_a, row + 8)};
  for (int i = 0; i < p.count / 2; ++i) {
    const auto column = line_of(p.b, p.k_major_b, i / 2 * 8 + lane() % 4 * 2 + i % 2);
    for (int half = 0; half < 2; ++half) {
      float& sum = p.sums[i / 2 * 4 + half * 2 + i % 2];
      sum = std::inner_product(column.begin(), column.end(), rows[half].begin(), sum);
    }
  }
}

float widen_half(std::uint16_t bits) {
  static const std::vector<float> values = [] {
    std::vector<float> all(1 << 16);
    for (int i = 0; i < 1 << 16; ++i) {
      const int exponent = i >> 10 & 31, fraction = i & 1023;
      const float magnitude = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                              : exponent == 0 ? std::ldexp(fraction, -24)
                                              : std::ldexp(1024 + fraction, exponent - 25);
      all[i] = i >> 15 ? -magnitude : magnitude;
    }
    return all;
  }();
  return values[bits];
}

std::uint16_t narrow_half(float value) {
  const int sign = std::signbit(value) << 15;
  if (std::isnan(value)) return 0x7FFF;
  if (std::abs(value) >= 65520) return sign | 0x7C00;
  // A carry out of the fraction raises the exponent, as it should.
  const int exponent = std::max(std::ilogb(value), -14);
  const auto steps = std::lrint(std::ldexp(std::abs(value), 10 - exponent));
  return sign | (((exponent + 14) << 10) + steps);
}

std::set<std::string>& barriers_met() { return machine.barriers; }
void remove_barrier(const std::string& site) { machine.removed_barrier = site; }

}  // namespace emulator
