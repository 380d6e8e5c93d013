#include "core/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <new>

#include "core/scratch.h"

#if defined(__GLIBC__)
#include <malloc.h>
#endif

namespace convops {
namespace {

// The heap keeps what is freed in its middle, so only blocks too small to be worth a mapping come
// from it. Under ASan all do, to have red zones.
bool is_mapped([[maybe_unused]] std::size_t bytes) {
#if defined(__SANITIZE_ADDRESS__)
  return false;
#else
  return bytes >= 32 << 10;
#endif
}

char* map(std::size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  return static_cast<char*>(data);
}

// Maps more than it needs, and gives back what lies on either side of an aligned block. The tail
// stays in small pages, since a huge one would hold up to 2 MiB that nobody asked for.
void* map_huge_pages(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  bytes = (bytes + page - 1) / page * page;
  char* const start = map(bytes + kHugePage);
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(start) % kHugePage;
  if (before > 0) munmap(start, before);
  munmap(start + before + bytes, kHugePage - before);
#if defined(MADV_HUGEPAGE)
  madvise(start + before, bytes, MADV_HUGEPAGE);
#endif
  return start + before;
}

}  // namespace

void* allocate_pages(std::size_t bytes) {
  if (bytes > PTRDIFF_MAX / 2) throw std::bad_alloc();
  if (!is_mapped(bytes)) return allocate_block(bytes).data;
  return bytes >= kHugePage ? map_huge_pages(bytes) : map(bytes);
}

void free_pages(void* data, std::size_t bytes) noexcept {
  if (data == nullptr) return;
  is_mapped(bytes) ? void(munmap(data, bytes)) : std::free(data);
}

void trim_heap() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

void keep_free_heap([[maybe_unused]] int bytes) {
#if defined(__GLIBC__)
  constexpr int kLargestHeapBlock = 32 << 20;  // larger ones are mapped on their own
  mallopt(M_MMAP_THRESHOLD, kLargestHeapBlock);
  mallopt(M_TRIM_THRESHOLD, std::max(bytes, 2 * kLargestHeapBlock));
#endif
}

}  // namespace convops
