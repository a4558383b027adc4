#include "runtime/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stdexcept>
#include <string>

#include "runtime/machine.h"

namespace sporo {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxThreads = 1024;
constexpr auto kYieldAfter = std::chrono::microseconds(30);   // the thread we wait for may need this core
constexpr auto kSleepAfter = std::chrono::microseconds(300);  // outlasts the Python between two training steps

// Waits for `ready` without sleeping, and gives up after a while.
template <class Ready>
bool spin_until(const Ready& ready) {
  if (ready()) return true;
  const Clock::time_point start = Clock::now();
  for (;;) {
    for (int i = 0; i < 32; ++i) {
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("isb");
#endif
      if (ready()) return true;
    }
    const Clock::duration waited = Clock::now() - start;
    if (waited > kSleepAfter) return false;
    if (waited > kYieldAfter) sched_yield();
  }
}

// Each thread starts on its own share of the tasks, so that consecutive kernels find their data in its cache, and
// then takes what is left of the others' shares. A worker that never gets a core is never waited for.
class Pool {
 public:
  bool try_run(const Job& job) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const int wanted = static_cast<int>(std::min<int64_t>(job.threads, job.tasks));
    while (size_ < wanted && start_worker()) ++size_;
    const int threads = std::min(wanted, size_);
    job_ = job;
    job_.threads = threads;
    for (int i = 0; i < threads; ++i) {
      members_[i].next.store(job.tasks * i / threads, std::memory_order_relaxed);
      members_[i].end = job.tasks * (i + 1) / threads;
    }
    door_ = ++jobs_ << 32 | static_cast<uint64_t>(threads) << 16;
    for (int i = 1; i < threads; ++i) members_[i].wake();
    work(0);
    door_ &= ~kInvited;
    members_[0].wait([&] { return (door_ & kInside) == 0; });
    busy_.store(false, std::memory_order_release);
    return true;
  }

 private:
  // The door is one word: the job's number, how many threads are invited (none once it closes), how many are inside.
  static constexpr uint64_t kInside = 0xffff, kInvited = kInside << 16;

  struct Member {
    alignas(128) std::atomic<int64_t> next{0};
    int64_t end = 0;
    alignas(128) std::atomic<bool> asleep{false};
    std::mutex mutex;
    std::condition_variable alarm;
    Pool* pool = nullptr;

    template <class Ready>
    void wait(const Ready& ready) {
      if (spin_until(ready)) return;
      std::unique_lock lock(mutex);
      for (asleep = true; !ready(); asleep = true) {
        alarm.wait(lock);
        // The job that woke us may be over already. More are likely to follow.
        lock.unlock();
        if (spin_until(ready)) return void(asleep = false);
        lock.lock();
      }
      asleep = false;
    }

    void wake() {
      if (!asleep || !asleep.exchange(false)) return;
      mutex.lock();  // the sleeper is now either waiting or past its check
      mutex.unlock();
      alarm.notify_one();
    }
  };

  void work(int thread) {
    for (int i = 0; i < job_.threads; ++i) {
      Member& owner = members_[(thread + i) % job_.threads];
      while (owner.next.load(std::memory_order_relaxed) < owner.end) {
        const int64_t task = owner.next.fetch_add(1, std::memory_order_relaxed);
        if (task < owner.end) job_.run(job_.context, task, thread);
      }
    }
  }

  [[noreturn]] void serve(int thread) {
    for (uint64_t last_job = 0;;) {
      uint64_t door;
      members_[thread].wait([&] {
        door = door_;
        return door >> 32 != last_job && static_cast<int>((door & kInvited) >> 16) > thread;
      });
      if (!door_.compare_exchange_strong(door, door + 1)) continue;
      last_job = door >> 32;
      work(thread);
      if ((--door_ & (kInvited | kInside)) == 0) members_[0].wake();
    }
  }

  // If the system refuses a thread, the job runs on those that exist.
  bool start_worker() {
    const auto main = [](void* argument) -> void* {
      Member* member = static_cast<Member*>(argument);
      member->pool->serve(static_cast<int>(member - member->pool->members_));
    };
    members_[size_].pool = this;
    sigset_t all, before;  // signals belong to Python's threads
    sigfillset(&all);
    for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool started = pthread_create(&thread, nullptr, main, &members_[size_]) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (started) pthread_detach(thread);
    return started;
  }

  alignas(128) std::atomic<uint64_t> door_{0};
  Job job_{};
  alignas(128) std::atomic<bool> busy_{false};
  uint64_t jobs_ = 0;
  int size_ = 1;
  Member members_[kMaxThreads];
};

std::atomic<int> chosen_count{0}, default_count{0};
std::atomic<Pool*> current_pool{nullptr};  // never destroyed: its workers run until the process ends

// A child has none of its parent's workers, and may be given other cores.
[[maybe_unused]] const int forgets_on_fork = pthread_atfork(nullptr, nullptr, [] {
  current_pool = nullptr;
  default_count = 0;
});

Pool& pool() {
  Pool* existing = current_pool.load(std::memory_order_acquire);
  if (existing) return *existing;
  Pool* fresh = new Pool;
  if (current_pool.compare_exchange_strong(existing, fresh)) return *fresh;
  delete fresh;
  return *existing;
}

}  // namespace

int thread_count() {
  if (const int count = chosen_count.load(std::memory_order_relaxed)) return count;
  if (const int count = default_count.load(std::memory_order_relaxed)) return count;
  return default_count = std::min(available_cores(), kMaxThreads);
}

void set_thread_count(int64_t count) {
  if (count < 1 || count > kMaxThreads) {
    throw std::invalid_argument("the thread count must be between 1 and " + std::to_string(kMaxThreads) + ", not " +
                                std::to_string(count));
  }
  chosen_count = static_cast<int>(count);
}

void run_tasks(const Job& job) {
  if (job.threads > 1 && job.tasks > 1 && pool().try_run(job)) return;
  for (int64_t task = 0; task < job.tasks; ++task) job.run(job.context, task, 0);
}

}  // namespace sporo
