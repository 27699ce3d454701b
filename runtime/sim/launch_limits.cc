#include "runtime/sim/launch_limits.h"

#include <optional>

#include "runtime/sim/instructions/tensor_copy.h"
#include "runtime/sim/machine/grid.h"
#include "runtime/sim/memory/address.h"

namespace cinn_like::sim {
namespace {

constexpr int64_t kMaxGridX = (int64_t{1} << 31) - 1;
constexpr int64_t kMaxGridYZ = 65535;
constexpr int64_t kMaxBlockZ = 64;
constexpr int64_t kTensorMapAlignment = 64;
constexpr int64_t kMaxStaticSharedBytes = int64_t{48} * 1024;

std::string DimensionsText(const Dim3& size) {
  return absl::StrCat(size.x, "x", size.y, "x", size.z);
}

bool Fits(const Dim3& size, const Dim3& limit) {
  return size.x >= 1 && size.y >= 1 && size.z >= 1 && size.x <= limit.x && size.y <= limit.y &&
         size.z <= limit.z;
}

bool Equal(const Dim3& a, const Dim3& b) { return Fits(a, b) && Fits(b, a); }

std::optional<Dim3> Directive(const Kernel& kernel, absl::string_view name) {
  const auto found = kernel.entry->directives.find(name);
  if (found == kernel.entry->directives.end()) return std::nullopt;
  std::vector<int64_t> values = found->second;
  values.resize(3, 1);
  return Dim3{values[0], values[1], values[2]};
}

absl::Status CheckShape(const Kernel& kernel, const KernelLaunch& launch) {
  constexpr int64_t kThreads = Gpu::kMaxThreadsPerBlock;
  if (!Fits(launch.grid, {kMaxGridX, kMaxGridYZ, kMaxGridYZ}) || Volume(launch.grid) > kMaxGridX) {
    return BadInput("a grid of ", DimensionsText(launch.grid), " blocks is empty or too large");
  }
  if (!Fits(launch.block, {kThreads, kThreads, kMaxBlockZ}) || Volume(launch.block) > kThreads) {
    return BadInput("a block of ", DimensionsText(launch.block), " threads is empty or too large");
  }
  if (const auto most = Directive(kernel, "maxntid");
      most && Volume(launch.block) > Volume(*most)) {
    return BadInput("a block of ", DimensionsText(launch.block), " threads exceeds .maxntid ",
                    DimensionsText(*most));
  }
  if (const auto exact = Directive(kernel, "reqntid"); exact && !Equal(launch.block, *exact)) {
    return BadInput("a block of ", DimensionsText(launch.block), " threads is not .reqntid ",
                    DimensionsText(*exact));
  }
  return absl::OkStatus();
}

absl::Status CheckCluster(const Gpu& target, const Kernel& kernel, const KernelLaunch& launch) {
  if (launch.cluster < 1 || launch.cluster > target.max_cluster) {
    return BadInput("a cluster of ", launch.cluster, " blocks is outside the limit of ",
                    target.max_cluster, " on ", target.name());
  }
  if (launch.grid.x % launch.cluster != 0) {
    return BadInput("clusters of ", launch.cluster, " do not divide a grid of ", launch.grid.x);
  }
  const auto exact = Directive(kernel, "reqnctapercluster");
  if (exact && !Equal({launch.cluster, 1, 1}, *exact)) {
    return BadInput("a cluster of ", launch.cluster, " blocks is not .reqnctapercluster ",
                    DimensionsText(*exact));
  }
  if (const auto most = Directive(kernel, "maxclusterrank"); most && launch.cluster > most->x) {
    return BadInput("a cluster of ", launch.cluster, " blocks exceeds .maxclusterrank ", most->x);
  }
  return absl::OkStatus();
}

absl::Status CheckParameters(const Kernel& kernel, const KernelLaunch& launch) {
  if (kernel.parameter_bytes > Gpu::kMaxParameterBytes) {
    return BadInput(kernel.parameter_bytes, " bytes of parameters exceed ",
                    Gpu::kMaxParameterBytes);
  }
  if (launch.arguments.size() != kernel.parameters.size()) {
    return BadInput(launch.arguments.size(), " arguments were given for ", kernel.parameters.size(),
                    " parameters");
  }
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const int64_t bytes = kernel.parameters[i].bytes;
    if (const KernelArgument& argument = launch.arguments[i]; argument.tensor_map) {
      if (bytes != kTensorMapBytes || kernel.entry->parameters[i].alignment < kTensorMapAlignment) {
        return BadInput("argument ", i, " is a tensor map, whose parameter must have ",
                        kTensorMapBytes, " bytes aligned to ", kTensorMapAlignment);
      }
      RETURN_IF_ERROR(Within(absl::StrCat("the tensor map of argument '", argument.name, "'"),
                             CheckTensorMap(argument)));
    } else if (bytes > 8 || (launch.arguments[i].extent > 0 && bytes != 8)) {
      return BadInput("argument ", i, " does not fit a parameter of ", bytes, " bytes");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckResources(const Gpu& target, const Kernel& kernel, int registers,
                            const KernelLaunch& launch) {
  if (kernel.static_shared_bytes > kMaxStaticSharedBytes) {
    return BadInput(kernel.static_shared_bytes, " bytes of static shared memory exceed ",
                    kMaxStaticSharedBytes);
  }
  if (launch.shared_bytes < 0 ||
      launch.shared_bytes > target.shared_bytes_per_block - kernel.static_shared_bytes) {
    return BadInput(kernel.static_shared_bytes, " static and ", launch.shared_bytes,
                    " dynamic bytes of shared memory exceed ", target.shared_bytes_per_block,
                    " on ", target.name());
  }
  const auto threads = static_cast<int>(Volume(launch.block));
  const int64_t resident =
      int64_t{target.sm_count} *
      target.ResidentBlocks(threads, registers, kernel.static_shared_bytes + launch.shared_bytes);
  if (resident == 0)
    return BadInput(threads, " threads of ", registers, " registers do not fit on an SM");
  if (launch.cooperative && Volume(launch.grid) > resident) {
    return BadInput("a cooperative grid of ", Volume(launch.grid), " blocks exceeds the ", resident,
                    " that can be resident");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckLaunchLimits(const Gpu& target, const Kernel& kernel, int registers,
                               const KernelLaunch& launch) {
  RETURN_IF_ERROR(CheckShape(kernel, launch));
  RETURN_IF_ERROR(CheckCluster(target, kernel, launch));
  RETURN_IF_ERROR(CheckParameters(kernel, launch));
  return CheckResources(target, kernel, registers, launch);
}

}  // namespace cinn_like::sim
