#include "runtime/cuda/blas_api.h"

#include <dlfcn.h>

namespace cinn_like::cuda::blas {
namespace {

template <typename Function>
absl::Status ResolveSymbol(void* handle, const char* name, Function* function) {
  *function = reinterpret_cast<Function>(dlsym(handle, name));
  if (*function != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("it has no ", name));
}

}  // namespace

absl::StatusOr<Api> Api::Open(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return absl::UnavailableError(dlerror());
  Api api;
#define RESOLVE(name, parameters) \
  RETURN_IF_ERROR(Within(library, ResolveSymbol(handle, "cublasLt" #name, &api.cublasLt##name)));
  CINN_LIKE_BLAS_FUNCTIONS(RESOLVE)
#undef RESOLVE
  return api;
}

}  // namespace cinn_like::cuda::blas
