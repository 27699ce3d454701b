// glog asks libunwind for a stack trace after a failed CHECK. Debian's archive of that cannot go
// into a position-independent executable, so in the runtime library the trace is empty.
#define UNW_LOCAL_ONLY
#include <libunwind.h>

extern "C" {
#ifdef __x86_64__
int unw_tdep_getcontext(unw_context_t* /*context*/) { return 0; }
#endif
int unw_init_local(unw_cursor_t* /*cursor*/, unw_context_t* /*context*/) { return 0; }
int unw_get_reg(unw_cursor_t* /*cursor*/, int /*number*/, unw_word_t* /*value*/) {
  return -UNW_EUNSPEC;
}
int unw_step(unw_cursor_t* /*cursor*/) { return 0; }
}
