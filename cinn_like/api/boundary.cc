#include "cinn_like/api/boundary.h"

#include <glog/logging.h>

#include <algorithm>
#include <exception>
#include <new>

#include "hlir/cancellation.h"
#include "hlir/fork_gate.h"
#include "runtime/cuda/cuda_driver.h"
#include "runtime/executor/launch_observer.h"

namespace cinn_like::boundary {
namespace {

constexpr char kNoMemory[] = "out of host memory";
thread_local std::string last_message;
thread_local const char* last_error = "";

cinn_like_status CodeOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kDataLoss:
      return CINN_LIKE_INVALID_ARGUMENT;
    case absl::StatusCode::kNotFound:
      return CINN_LIKE_NOT_FOUND;
    case absl::StatusCode::kUnavailable:
      return CINN_LIKE_UNAVAILABLE;
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kUnimplemented:
      return CINN_LIKE_UNSUPPORTED;
    case absl::StatusCode::kResourceExhausted:
      return CINN_LIKE_OUT_OF_MEMORY;
    case absl::StatusCode::kCancelled:
      return CINN_LIKE_CANCELLED;
    default:
      return CINN_LIKE_FAILED;
  }
}

cinn_like_status Fail(cinn_like_status code, absl::string_view message) noexcept {
  try {
    last_error = (last_message = std::string(message)).c_str();
  } catch (const std::bad_alloc&) {
    last_error = kNoMemory;
  }
  return code;
}

}  // namespace

cinn_like_status Guard(absl::FunctionRef<absl::Status()> work) noexcept {
  if (ForkedInMidCall()) {
    return Fail(CINN_LIKE_UNSUPPORTED,
                "this process was forked during a call of cinn_like that did not end in time, so "
                "it cannot use the library: fork at another time, or spawn the process");
  }
  const ForkDeferred deferred;
  try {
    const absl::Status status = work();
    return status.ok() ? CINN_LIKE_OK : Fail(CodeOf(status.code()), status.message());
  } catch (const Cancelled&) {
    return Fail(CINN_LIKE_CANCELLED, "the compilation was cancelled");
  } catch (const std::bad_alloc&) {
    return Fail(CINN_LIKE_OUT_OF_MEMORY, kNoMemory);
  } catch (const std::exception& error) {
    return Fail(CINN_LIKE_FAILED, error.what());
  } catch (...) {
    return Fail(CINN_LIKE_FAILED, "an unknown exception");
  }
}

absl::Status Require(absl::string_view name, const void* pointer) {
  return pointer != nullptr ? absl::OkStatus() : BadInput("`", name, "` is null");
}

absl::StatusOr<absl::string_view> GivenBytes(const void* bytes, int64_t size) {
  RETURN_IF_ERROR(Require("bytes", bytes));
  if (size < 0) return BadInput("`size` is negative");
  return absl::string_view(static_cast<const char*>(bytes), size);
}

absl::StatusOr<Invocation> ReadFlags(Command command, const char* const* flags) {
  std::vector<std::string> words;
  for (; flags != nullptr && *flags != nullptr; ++flags) words.emplace_back(*flags);
  return ParseFlags(command, words);
}

absl::StatusOr<std::unique_ptr<Driver>> OpenGpu(int number) {
  CudaOptions options = CudaOptions::FromEnvironment();
  options.device = number;
  return OpenCudaDriver(options);
}

bool FallsBackAfter(Device asked, const absl::Status& failure) {
  if (asked != Device::kAuto || !MeansNoUsableGpu(failure)) return false;
  if (!absl::IsUnavailable(failure)) {
    LOG_FIRST_N(WARNING, 1) << "running on the CPU: " << failure.message();
  }
  return true;
}

cinn_like_dtype ToDLPack(DType type) {
  const int code = type == kBool      ? CINN_LIKE_BOOL
                   : type == kBF16    ? CINN_LIKE_BFLOAT
                   : type == kE4M3    ? CINN_LIKE_FLOAT8_E4M3FN
                   : type == kE5M2    ? CINN_LIKE_FLOAT8_E5M2
                   : type == kI4      ? CINN_LIKE_INT4_IN_BYTE
                   : type == kU4      ? CINN_LIKE_UINT4_IN_BYTE
                   : IsFloat(type)    ? CINN_LIKE_FLOAT
                   : IsUnsigned(type) ? CINN_LIKE_UINT
                                      : CINN_LIKE_INT;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * SizeOf(type)), 1};
}

absl::StatusOr<TensorView> ViewOf(const cinn_like_tensor& tensor) {
  const auto [code, bits, lanes] = tensor.dtype;
  const auto* type = std::ranges::find_if(kAllDTypes, [&](DType candidate) {
    return ToDLPack(candidate).code == tensor.dtype.code &&
           ToDLPack(candidate).bits == tensor.dtype.bits;
  });
  if (type == kAllDTypes.end() || lanes != 1) {
    return BadInput("no type has code ", +code, ", ", +bits, " bits and ", lanes, " lanes");
  }
  RETURN_IF_ERROR(CheckRange("ndim", tensor.ndim, 0, kMaxRank));
  if (tensor.ndim > 0) RETURN_IF_ERROR(Require("shape", tensor.shape));
  const absl::Span<const int64_t> shape(tensor.shape, tensor.ndim);
  ASSIGN_OR_RETURN(const int64_t elements, CountElements(shape));
  int64_t dense = 1;
  for (int axis = tensor.ndim - 1; axis >= 0 && tensor.strides != nullptr && elements > 0; --axis) {
    if (shape[axis] > 1 && tensor.strides[axis] != dense) {
      return BadInput("axis ", axis, " has the stride ", tensor.strides[axis],
                      ", but a dense row-major tensor has ", dense);
    }
    dense *= shape[axis];
  }
  char* const data =
      tensor.data != nullptr ? static_cast<char*>(tensor.data) + tensor.byte_offset : nullptr;
  return TensorView{*type, shape, data, tensor.device.device_type == CINN_LIKE_CPU};
}

}  // namespace cinn_like::boundary

const char* cinn_like_last_error() { return cinn_like::boundary::last_error; }
void cinn_like_set_cancel_flag(const volatile int32_t* flag) { cinn_like::SetCancelFlag(flag); }
const char* cinn_like_version() { return CINN_LIKE_VERSION; }
void cinn_like_set_launch_observer(void (*observer)(int32_t)) {
  cinn_like::launch_observer = observer;
}
