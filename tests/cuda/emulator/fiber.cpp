#include "fiber.h"

namespace emulator {

#ifdef EMULATOR_UCONTEXT

void Fiber::start(void (*entry)()) {
  if (!stack_) stack_ = std::make_unique_for_overwrite<char[]>(kStackBytes);
  getcontext(&own_);
  own_.uc_stack = {.ss_sp = stack_.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&own_, entry, 0);
}

void Fiber::resume() { swapcontext(&caller_, &own_); }
void Fiber::suspend() { swapcontext(&own_, &caller_); }

#else

// Pushes the registers that a callee must keep, changes stacks, and pops the other side's.
extern "C" void emulator_switch_stacks(void** save, void* load);
asm(R"(
  .pushsection .text
emulator_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

void Fiber::start(void (*entry)()) {
  constexpr int kSavedRegisters = 6;
  if (!stack_) stack_ = std::make_unique_for_overwrite<char[]>(kStackBytes);
  // As if `entry` had been called: one word below a multiple of 16 bytes.
  void** const return_address = reinterpret_cast<void**>(stack_.get() + kStackBytes) - 2;
  *return_address = reinterpret_cast<void*>(entry);
  own_ = return_address - kSavedRegisters;
}

void Fiber::resume() { emulator_switch_stacks(&caller_, own_); }
void Fiber::suspend() { emulator_switch_stacks(&own_, caller_); }

#endif

}  // namespace emulator
