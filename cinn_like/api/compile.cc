// The functions of the C API that the runtime library lacks.
#include <memory>
#include <optional>

#include "cinn_like/api/boundary.h"
#include "cinn_like/api/program.h"
#include "cinn_like/compile_model.h"
#include "hlir/source_files.h"

using cinn_like::Device;
using cinn_like::boundary::GivenBytes;
using cinn_like::boundary::MakeProgram;

namespace {

// Sets the target to the device's. Returns the device if it is a GPU, for --tune to time on.
absl::StatusOr<std::unique_ptr<cinn_like::Driver>> AimAt(cinn_like::Invocation& settings) {
  if (!settings.targets.empty()) return cinn_like::BadInput("give --device or --target, not both");
  if (settings.device == Device::kSimulator) return nullptr;
  if (settings.device != Device::kCpu) {
    absl::StatusOr<std::unique_ptr<cinn_like::Driver>> gpu =
        cinn_like::boundary::OpenGpu(settings.gpu);
    if (gpu.ok()) settings.targets = {(*gpu)->target()};
    if (!cinn_like::boundary::FallsBackAfter(settings.device, gpu.status())) return gpu;
  }
  settings.targets = {cinn_like::HostCpu()};
  return nullptr;
}

absl::StatusOr<std::vector<cinn_like::Program>> CompileModel(const std::string& path,
                                                             std::optional<absl::string_view> bytes,
                                                             const char* const* flags) {
  ASSIGN_OR_RETURN(cinn_like::Invocation settings,
                   cinn_like::boundary::ReadFlags(cinn_like::Command::kApiCompile, flags));
  std::unique_ptr<cinn_like::Driver> gpu;
  if (settings.opens_device) {
    ASSIGN_OR_RETURN(gpu, AimAt(settings));
  }
  const cinn_like::SourceFiles sources;
  ASSIGN_OR_RETURN(cinn_like::NamedTensors inputs, ReadInputs(path, settings));
  ASSIGN_OR_RETURN(const cinn_like::Graph graph, ReadGraphToCompile(path, settings, inputs, bytes));
  absl::StatusOr<std::vector<cinn_like::Program>> programs =
      CompileForTargets(graph, settings, gpu.get());
  RETURN_IF_ERROR(cinn_like::Within(path, programs.status()));
  return programs;
}

}  // namespace

cinn_like_status cinn_like_compile(const char* path, const char* const* flags,
                                   cinn_like_program** program) {
  return MakeProgram(path, program, [&] { return CompileModel(path, {}, flags); });
}

cinn_like_status cinn_like_compile_bytes(const char* name, const void* bytes, int64_t size,
                                         const char* const* flags, cinn_like_program** program) {
  return MakeProgram(name, program, [&]() -> absl::StatusOr<std::vector<cinn_like::Program>> {
    ASSIGN_OR_RETURN(const absl::string_view model, GivenBytes(bytes, size));
    return CompileModel(name, model, flags);
  });
}
