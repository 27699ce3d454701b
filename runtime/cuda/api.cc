#include "runtime/cuda/api.h"

#include <dlfcn.h>

namespace cinn_like::cuda {
namespace {

// The first whose graphs keep programmatic dependencies.
constexpr int kOldestDriver = 12030;

std::string VersionName(int version) {
  return absl::StrCat("CUDA ", version / 1000, ".", version % 1000 / 10);
}

absl::StatusOr<int> CheckedVersion(void* handle, const std::string& library) {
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
  return version;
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

std::string Advice(CUresult result, int driver_version) {
  switch (result) {
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
      return absl::StrCat("; the driver supports ", VersionName(driver_version),
                          ", so update it, or compile with NVRTC ", driver_version / 1000,
                          ", named in CINN_LIKE_NVRTC");
    case CUDA_ERROR_NOT_INITIALIZED:
      return "; the child of a fork cannot use CUDA if its parent did";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return "; after an update of the driver, restart the machine";
    // Those that outlast the call, and spoil the context for all of its users.
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_EXTERNAL_DEVICE:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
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
  Api api;
  ASSIGN_OR_RETURN(api.driver_version, CheckedVersion(handle, library));

  const auto get =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(handle, "cuGetProcAddress_v2"));
#define RESOLVE(name, version) RETURN_IF_ERROR(Resolve(get, "cu" #name, version, &api.name));
  CINN_LIKE_CUDA_FUNCTIONS(RESOLVE)
#undef RESOLVE

  const CUresult result = api.Init(0);
  if (result == CUDA_ERROR_NO_DEVICE) return absl::UnavailableError("no NVIDIA GPU is visible");
  if (result == CUDA_SUCCESS) return api;
  return absl::FailedPreconditionError(api.Check(result, "starting the NVIDIA driver").message());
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
                       Advice(result, driver_version))};
}

}  // namespace cinn_like::cuda
