// Constant weights, packed once and shared by every plan that needs them in the same form.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/pages.h"
#include "core/threads.h"

namespace convops::cpu {

// All that the contents of a form depend on, and nothing else. weights/key.h makes them.
using FormKey = std::vector<Index>;

// One arrangement of some weights. It takes no memory until it is first used.
class PackedForm {
 public:
  PackedForm(FormKey key, Index bytes) : key(std::move(key)), bytes_(bytes) {}
  PackedForm(const PackedForm&) = delete;
  PackedForm& operator=(const PackedForm&) = delete;
  virtual ~PackedForm() { free_pages(data_, bytes_); }

  Index bytes_held() const { return data_ != nullptr ? bytes_ : 0; }

  const FormKey key;

 protected:
  // The first caller fills the memory, while any others wait. If `fill` throws, or the process
  // forks meanwhile, the next caller starts again.
  template <class Fill>
  const void* filled_by(const Fill& fill) {
    if (const void* data = data_) return data;
    const std::lock_guard lock(filling_);
    if (data_ == nullptr) {
      const auto free = [this](void* pages) { free_pages(pages, bytes_); };
      std::unique_ptr<void, decltype(free)> pages(allocate_pages(bytes_), free);
      fill(pages.get());
      data_ = pages.release();
    }
    return data_;
  }

 private:
  const Index bytes_;
  ForkSafeMutex filling_;
  std::atomic<void*> data_ = nullptr;  // set only once it is full
};

template <class T>
class PackedWeights final : public PackedForm {
 public:
  PackedWeights(FormKey key, Index count) : PackedForm(std::move(key), count * sizeof(T)) {}

  // Calls `pack(T*)` unless the values are there already.
  template <class Pack>
  const T* values(const Pack& pack) {
    return static_cast<const T*>(filled_by([&](void* data) { pack(static_cast<T*>(data)); }));
  }
};

// The packed forms of one array of constant weights. Plans own the forms, and this only finds them,
// so a form is freed with the last plan that uses it.
class SharedWeights {
 public:
  SharedWeights() = default;
  SharedWeights(const SharedWeights&) = delete;
  SharedWeights& operator=(const SharedWeights&) = delete;
  ~SharedWeights();

  // Of the forms that some plan still holds.
  Index bytes() const;

  // The form of `count` values that has this key, which is made if no plan holds one.
  template <class T>
  std::shared_ptr<PackedWeights<T>> form(FormKey key, Index count) {
    const std::lock_guard lock(mutex_);
    for (const Entry* entry = first_; entry != nullptr; entry = entry->next) {
      auto form = std::dynamic_pointer_cast<PackedWeights<T>>(entry->form.lock());
      if (form != nullptr && form->key == key) return form;
    }
    forget_freed_forms();
    auto form = std::make_shared<PackedWeights<T>>(std::move(key), count);
    first_ = new Entry{form, first_.load()};
    return form;
  }

 private:
  // A linked list changes by single stores, so it is whole whenever the process forks.
  struct Entry {
    std::weak_ptr<PackedForm> form;
    std::atomic<Entry*> next;
  };

  void forget_freed_forms();

  mutable ForkSafeMutex mutex_;
  std::atomic<Entry*> first_ = nullptr;
};

}  // namespace convops::cpu
