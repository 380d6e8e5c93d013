// Memory that outlives a call, and that goes back to the system when it is freed.
#pragma once

#include <cstddef>

namespace convops {

// Uninitialised, and aligned to a cache line. Throws std::bad_alloc.
void* allocate_pages(std::size_t bytes);
// `bytes` is what was asked for.
void free_pages(void* data, std::size_t bytes) noexcept;

// Has the heap give its free pages back to the system, where it would keep those in its middle.
void trim_heap();

// Lets the heap keep up to so many free bytes at its top. glibc then stops adapting its limits to
// the program, so 0 leaves them at the highest that it would have chosen itself.
void keep_free_heap(int bytes);

}  // namespace convops
