// Runs a grid on the host: blocks one after another, and threads as fibers that meet at barriers and shuffles.
// Each warp runs ahead as far as it may, and the order changes, so that code that lacks a barrier goes wrong.

#include <setjmp.h>
#include <ucontext.h>

struct Index { unsigned x; };
enum State { READY, SHUFFLING, WAITING, DONE };
const int WARP = 32, MOST = 256, STACK = 1 << 17;

struct Fiber {
  jmp_buf place;
  State state;
  int distance;
  unsigned long long given, taken;
};

static Fiber fibers[MOST];
static char stacks[MOST][STACK];
static jmp_buf scheduler;
static void (*kernel)(void*);
static void* arguments;
static bool is_backwards;

extern "C" {
Index threadIdx, blockIdx;
}

static void suspend(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].place)) _longjmp(scheduler, 1);
}

static void live() {
  for (;;) {
    suspend(DONE);
    kernel(arguments);
  }
}

// Only a fiber's start needs ucontext, whose every switch is a system call.
static bool start_fibers() {
  static ucontext_t context;
  for (threadIdx.x = 0; threadIdx.x < MOST; threadIdx.x++) {
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[threadIdx.x];
    context.uc_stack.ss_size = STACK;
    makecontext(&context, live, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }
  return true;
}

static void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].place, 1);
}

static int nth(int i, int count) { return is_backwards ? count - 1 - i : i; }

// The state in which all the warp's threads stop, or READY if they disagree.
static State run_warp(int first) {
  for (Fiber* warp = fibers + first;;) {
    for (int i = 0; i < WARP; i++) resume(first + nth(i, WARP));
    for (int i = 0; i < WARP; i++)
      if (warp[i].state != warp[0].state) return READY;
    if (warp[0].state != SHUFFLING) return warp[0].state;
    for (int i = 0; i < WARP; i++) {
      if (warp[i].distance >= WARP) return READY;
      warp[i].taken = warp[i ^ warp[i].distance].given;
    }
  }
}

static bool run_block(int threads) {
  static bool has_started = start_fibers();
  for (int warps = threads / WARP; has_started;) {
    State state = run_warp(nth(0, warps) * WARP);
    for (int i = 1; i < warps; i++)
      if (run_warp(nth(i, warps) * WARP) != state) return false;
    if (state != WAITING) return state == DONE;
  }
  return false;
}

extern "C" void __syncthreads() { suspend(WAITING); }

extern "C" unsigned long long shuffle(unsigned long long bits, int distance) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.given = bits;
  fiber.distance = distance;
  suspend(SHUFFLING);
  return fiber.taken;
}

// Whether every thread of each block reached the same barriers.
extern "C" bool run_grid(void (*entry)(void*), void* given, int blocks, int threads, bool meets, bool backwards) {
  kernel = entry, arguments = given, is_backwards = backwards;
  for (int block = 0; block < blocks; block++) {
    blockIdx.x = nth(block, blocks);
    if (meets && !run_block(threads)) return false;
    for (int i = 0; !meets && i < threads; i++) {
      threadIdx.x = nth(i, threads);
      entry(given);
    }
  }
  return true;
}
