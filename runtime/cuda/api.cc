#include "runtime/cuda/api.h"

#include <dlfcn.h>

namespace cinn_like::cuda {
namespace {

// The first whose graphs keep programmatic dependencies.
constexpr int kOldestDriver = 12030;

std::string VersionName(int version) {
  return absl::StrCat("CUDA ", version / 1000, ".", version % 1000 / 10);
}

absl::Status CheckVersion(void* handle, const std::string& library) {
  const auto get_version =
      reinterpret_cast<PFN_cuDriverGetVersion_v2020>(dlsym(handle, "cuDriverGetVersion"));
  int version = 0;
  if (get_version == nullptr || get_version(&version) != CUDA_SUCCESS) {
    return absl::UnavailableError(absl::StrCat("no NVIDIA driver: ", library, " is only a stub"));
  }
  if (version < kOldestDriver) {
    return absl::FailedPreconditionError(
        absl::StrCat("the NVIDIA driver is too old: it supports ", VersionName(version), ", and ",
                     VersionName(kOldestDriver), " or later is needed"));
  }
  return absl::OkStatus();
}

template <typename Function>
absl::Status Resolve(PFN_cuGetProcAddress_v12000 get, const char* name, int version,
                     Function* function) {
  // A missing symbol gives success and a null pointer.
  void* address = nullptr;
  if (get == nullptr ||
      get(name, &address, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr) != CUDA_SUCCESS ||
      address == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("the NVIDIA driver lacks ", name, " of ", VersionName(version)));
  }
  *function = reinterpret_cast<Function>(address);
  return absl::OkStatus();
}

absl::string_view Advice(CUresult result) {
  switch (result) {
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
      return "; if the driver is older than NVRTC, update it or set CINN_LIKE_NVRTC to an older "
             "one";
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_LAUNCH_FAILED:
      return "; this process can no longer use CUDA";
    default:
      return "";
  }
}

}  // namespace

absl::StatusOr<Api> Api::Open(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return absl::UnavailableError(absl::StrCat("no NVIDIA driver: ", dlerror()));
  }
  RETURN_IF_ERROR(CheckVersion(handle, library));

  const auto get =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(handle, "cuGetProcAddress_v2"));
  Api api;
#define RESOLVE(name, version) RETURN_IF_ERROR(Resolve(get, "cu" #name, version, &api.name));
  CINN_LIKE_CUDA_FUNCTIONS(RESOLVE)
#undef RESOLVE

  const CUresult result = api.Init(0);
  if (result == CUDA_ERROR_NO_DEVICE) return absl::UnavailableError("no NVIDIA GPU is visible");
  RETURN_IF_ERROR(api.Check(result, "starting the NVIDIA driver"));
  return api;
}

absl::Status Api::Check(CUresult result, absl::string_view action) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  // Both are null for a code that the driver does not know.
  const char* name = nullptr;
  const char* meaning = nullptr;
  GetErrorName(result, &name);
  GetErrorString(result, &meaning);
  return {result == CUDA_ERROR_OUT_OF_MEMORY ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat(action, " failed: ", meaning != nullptr ? meaning : "unknown error", " (",
                       name != nullptr ? name : absl::StrCat(static_cast<int>(result)), ")",
                       Advice(result))};
}

}  // namespace cinn_like::cuda
