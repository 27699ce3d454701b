// What glog asks of two libraries that the runtime library leaves out.
#define UNW_LOCAL_ONLY
#include <gflags/gflags.h>
#include <libunwind.h>

#include <string>

// Nothing parses a command line, so glog's flags need no registry.
namespace google {

template <typename Flag>
FlagRegisterer::FlagRegisterer(const char* /*name*/, const char* /*help*/, const char* /*file*/,
                               Flag* /*value*/, Flag* /*fallback*/) {}
template FlagRegisterer::FlagRegisterer(const char*, const char*, const char*, bool*, bool*);
template FlagRegisterer::FlagRegisterer(const char*, const char*, const char*, int32*, int32*);
template FlagRegisterer::FlagRegisterer(const char*, const char*, const char*, uint32*, uint32*);
template FlagRegisterer::FlagRegisterer(const char*, const char*, const char*, std::string*,
                                        std::string*);

}  // namespace google

// Debian's archive of libunwind cannot go into a position-independent executable. So a failed CHECK
// prints no stack trace.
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
