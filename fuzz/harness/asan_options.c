/* AddressSanitizer's settings for the ops harness. $ASAN_OPTIONS overrides them.
 *
 * Recording a stack for each allocation would take a third of the time. To see where a buffer came from,
 * replay the crash with ASAN_OPTIONS=malloc_context_size=30.
 *
 * Nothing outlives its input, and a typical input frees about 10 KB, so a small quarantine nearly always
 * shows a use after free. A large one sends each allocation to memory that has left the processor's cache. */
#if defined(__clang_major__) && __clang_major__ < 17
#define QUARANTINE "quarantine_size_mb=0:thread_local_quarantine_size_kb=128"
#else
/* These versions take a size of 0 to switch off the thread's own quarantine as well. */
#define QUARANTINE "quarantine_size_mb=1:thread_local_quarantine_size_kb=64"
#endif

/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
const char* __asan_default_options(void) { return "malloc_context_size=0:" QUARANTINE; }
