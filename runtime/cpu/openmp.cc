#include "runtime/cpu/openmp.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

namespace cinn_like {
namespace {

template <typename Function>
bool Bind(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

// A handle keeps the library loaded, and takes all of its functions from the one runtime.
void* LoadedRuntime() {
  constexpr int kMode = RTLD_LAZY | RTLD_NOLOAD;
  Dl_info global = {};
  if (const void* start = dlsym(RTLD_DEFAULT, "GOMP_parallel_start");
      start != nullptr && dladdr(start, &global) != 0) {
    return dlopen(global.dli_fname, kMode);
  }
  for (const char* name : {"libgomp.so.1", "libiomp5.so", "libomp.so.5", "libomp.so"}) {
    if (void* const library = dlopen(name, kMode)) return library;
  }
  return nullptr;
}

}  // namespace

std::optional<OpenMp> FindLoadedOpenMp() {
  const char* const setting = std::getenv("CINN_LIKE_OPENMP");
  if (setting != nullptr && std::string_view(setting) == "0") return std::nullopt;
  void* const library = LoadedRuntime();
  OpenMp found = {};
  if (library != nullptr && Bind(library, "GOMP_parallel_start", found.parallel_start) &&
      Bind(library, "GOMP_parallel_end", found.parallel_end) &&
      Bind(library, "omp_get_max_threads", found.max_threads) &&
      Bind(library, "omp_in_parallel", found.in_parallel) &&
      Bind(library, "omp_get_thread_num", found.thread_number)) {
    return found;
  }
  return std::nullopt;
}

}  // namespace cinn_like
