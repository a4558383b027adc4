// Runs a kernel's threads on the host, one fiber each. A warp goes as far as it can before the next one starts, so a
// missing barrier gives wrong numbers in at least one of the two orders.
#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <setjmp.h>
#include <ucontext.h>

#include <cstring>

struct Place {
  unsigned x, y, z;
};
extern "C" {
Place threadIdx, blockIdx, blockDim, gridDim;
}

namespace {
enum State { kReady, kAtBarrier, kInShuffle, kDone };
constexpr unsigned kMostThreads = 1024, kStackSize = 64 << 10, kWarp = 32;

struct Fiber {
  jmp_buf resume;  // unlike swapcontext, a jump makes no system call
  State state;
  char offered[8];
  char* stack;
} fibers[kMostThreads];
jmp_buf scheduler;
void (*kernel)(void**);
void** arguments;

void wait_in(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void live() {
  for (;;) {
    kernel(arguments);
    wait_in(kDone);
  }
}

void resume(unsigned thread) {
  threadIdx.x = thread;
  Fiber& fiber = fibers[thread];
  if (_setjmp(scheduler)) return;
  if (fiber.stack) _longjmp(fiber.resume, 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = fiber.stack = new char[kStackSize];
  start.uc_stack.ss_size = kStackSize;
  makecontext(&start, live, 0);
  setcontext(&start);
}

// Only when all of them wait there: a barrier or a full-mask shuffle that some thread skips is undefined on a GPU.
bool release(unsigned first, unsigned count, State state) {
  for (unsigned thread = first; thread < first + count; ++thread) {
    if (fibers[thread].state != state) return false;
  }
  for (unsigned thread = first; thread < first + count; ++thread) fibers[thread].state = kReady;
  return true;
}

bool run_block(unsigned threads, bool backwards) {
  for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].state = kReady;
  do {
    for (unsigned turn = 0; turn < threads; turn += kWarp) {
      const unsigned first = backwards ? threads - kWarp - turn : turn;
      do {
        for (unsigned lane = 0; lane < kWarp; ++lane) resume(first + (backwards ? kWarp - 1 - lane : lane));
      } while (release(first, kWarp, kInShuffle));
    }
  } while (release(0, threads, kAtBarrier));
  return release(0, threads, kDone);
}
}  // namespace

extern "C" void __syncthreads() { wait_in(kAtBarrier); }

extern "C" void exchange_in_warp(void* value, unsigned size, int distance) {
  std::memcpy(fibers[threadIdx.x].offered, value, size);
  wait_in(kInShuffle);
  std::memcpy(value, fibers[threadIdx.x ^ distance].offered, size);
  wait_in(kInShuffle);
}

// False if threads wait for each other for ever. `threads` is whole warps.
extern "C" bool launch(void (*function)(void**), void** given, unsigned blocks, unsigned threads, bool can_wait,
                       bool backwards) {
  kernel = function, arguments = given, gridDim = {blocks, 1, 1}, blockDim = {threads, 1, 1};
  for (unsigned turn = 0; turn < blocks; ++turn) {
    blockIdx.x = backwards ? blocks - 1 - turn : turn;
    if (can_wait && !run_block(threads, backwards)) {
      for (Fiber& fiber : fibers) delete[] fiber.stack, fiber.stack = nullptr;
      return false;
    }
    for (unsigned thread = 0; thread < threads && !can_wait; ++thread) {
      threadIdx.x = backwards ? threads - 1 - thread : thread;
      kernel(arguments);
    }
  }
  return true;
}
