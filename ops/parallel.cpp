#include "ops/parallel.h"

#include <sched.h>

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "ops/context.h"

namespace gradcheck {
namespace {

thread_local RunContext* this_context = nullptr;
thread_local int this_thread = 0;
thread_local int nesting = 0;

}  // namespace

struct Loop {
  const std::function<void(Index)>& body;
  Index count;
  int depth;
  Index next = 0;
  int running = 0;
  std::exception_ptr error = nullptr;
};

class Pool {
 public:
  explicit Pool(int threads) {
    for (int number = 1; number < threads; ++number) {
      workers_.emplace_back([this, number, owner = &run_context()] {
        this_context = owner;
        serve(number);
      });
    }
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  ~Pool() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  [[nodiscard]] int size() const { return static_cast<int>(workers_.size()) + 1; }

  void run(Loop& loop) {
    std::unique_lock lock(mutex_);
    loops_.push_back(&loop);
    changed_.notify_all();
    while (loop.next < loop.count) step(loop, lock);
    while (loop.running > 0) {
      // Only deeper loops: a shallower one would start a second case on top of this thread's own.
      if (!help(loop.depth + 1, lock)) changed_.wait(lock);
    }
    std::erase(loops_, &loop);
    if (loop.error) std::rethrow_exception(loop.error);
  }

 private:
  void serve(int number) {
    this_thread = number;
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      if (!help(0, lock)) changed_.wait(lock);
    }
  }

  bool help(int min_depth, std::unique_lock<std::mutex>& lock) {
    for (Loop* loop : loops_) {
      if (loop->depth >= min_depth && loop->next < loop->count) {
        step(*loop, lock);
        return true;
      }
    }
    return false;
  }

  void step(Loop& loop, std::unique_lock<std::mutex>& lock) {
    const Index i = loop.next++;
    ++loop.running;
    lock.unlock();
    const int outer = std::exchange(nesting, loop.depth + 1);
    std::exception_ptr error;
    try {
      loop.body(i);
    } catch (...) {
      error = std::current_exception();
    }
    nesting = outer;
    lock.lock();
    if (error && !loop.error) {
      loop.error = error;
      loop.next = loop.count;
    }
    if (--loop.running == 0 && loop.next == loop.count) changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Loop*> loops_;
  std::vector<std::thread> workers_;
  bool stopping_ = false;
};

RunContext& run_context() {
  if (this_context == nullptr) {
    thread_local RunContext own;
    this_context = &own;
  }
  return *this_context;
}

int available_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

void set_thread_count(int threads) {
  run_context().pool = threads > 1 ? std::make_shared<Pool>(threads) : nullptr;
}
int thread_count() { return run_context().pool ? run_context().pool->size() : 1; }
int thread_number() { return this_thread; }

void parallel_for(Index count, const std::function<void(Index)>& body) {
  Pool* const pool = run_context().pool.get();
  if (pool == nullptr || count <= 1) {
    for (Index i = 0; i < count; ++i) body(i);
    return;
  }
  Loop loop{body, count, nesting};
  pool->run(loop);
}

}  // namespace gradcheck
