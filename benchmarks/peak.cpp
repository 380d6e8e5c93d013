// Multiply-adds that depend on nothing but themselves: as much arithmetic as one core can do.

#if defined(__AVX512F__)
constexpr int kLanes = 16, kChains = 24;
#elif defined(__AVX__)
constexpr int kLanes = 8, kChains = 12;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kChains = 24;
#else
constexpr int kLanes = 4, kChains = 12;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));

// Returns the number of float32 operations done.
extern "C" double multiply_add(long steps) {
  static const volatile float kUnknown = 0.5F;
  const Floats factor = Floats{} + kUnknown, term = Floats{} + kUnknown;
  Floats chains[kChains];
  for (Floats& chain : chains) chain = Floats{} + kUnknown;
  for (long step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (Floats& chain : chains) chain = chain * factor + term;
  }
  [[maybe_unused]] volatile Floats result;
  for (const Floats& chain : chains) result = chain;
  return 2.0 * kLanes * kChains * static_cast<double>(steps);
}
