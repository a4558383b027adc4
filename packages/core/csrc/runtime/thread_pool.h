#pragma once

#include <cstdint>

namespace sporo {

int thread_count();
void set_thread_count(int64_t count);

struct Job {
  int64_t tasks;
  int threads;  // the most that may take part, the caller included
  void (*run)(const void* context, int64_t task, int thread);
  const void* context;
};

// Runs every task once and returns when all are done. The caller is thread 0. Tasks must not throw.
void run_tasks(const Job& job);

}  // namespace sporo
