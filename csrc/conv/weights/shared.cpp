#include "conv/weights/shared.h"

namespace convops::cpu {

SharedWeights::~SharedWeights() {
  while (const Entry* entry = first_) {
    first_ = entry->next.load();
    delete entry;
  }
}

Index SharedWeights::bytes() const {
  const std::lock_guard lock(mutex_);
  Index total = 0;
  for (const Entry* entry = first_; entry != nullptr; entry = entry->next) {
    if (const auto form = entry->form.lock()) total += form->bytes_held();
  }
  return total;
}

void SharedWeights::forget_freed_forms() {
  std::atomic<Entry*>* link = &first_;
  while (Entry* entry = *link) {
    if (entry->form.expired()) {
      *link = entry->next.load();
      delete entry;
    } else {
      link = &entry->next;
    }
  }
}

}  // namespace convops::cpu
