#include "cuda/frame/tuning.h"

namespace convops::cuda {

Tuning& tuning() {
  thread_local Tuning settings;
  return settings;
}

void report_choice(const std::string& kernel, Index parts) {
  tuning().last_choice = kernel + " / " + std::to_string(parts);
}

}  // namespace convops::cuda
