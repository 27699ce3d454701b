#include "runtime/cuda/prepared_launch.h"

#include <algorithm>
#include <array>
#include <limits>
#include <tuple>
#include <utility>

#include "runtime/cuda/tensor_map.h"

namespace cinn_like::cuda {
namespace {

// All of a launch but its library call and the values of its arguments.
auto ShapeOf(const KernelLaunch& launch) {
  return std::tuple(launch.kernel, launch.grid.x, launch.grid.y, launch.grid.z, launch.block.x,
                    launch.block.y, launch.block.z, launch.shared_bytes, launch.cluster,
                    launch.cooperative, launch.arguments.size());
}

// CUDA takes these in 32 bits, and checks their exact limits itself.
bool SizesFit(const KernelLaunch& launch) {
  const auto fits = [](int64_t size) {
    return size >= 1 && size <= std::numeric_limits<int32_t>::max();
  };
  const Dim3 grid = launch.grid, block = launch.block;
  return std::ranges::all_of(std::array{grid.x, grid.y, grid.z, block.x, block.y, block.z}, fits);
}

// For CUlaunchConfig and CUDA_KERNEL_NODE_PARAMS, which name these fields alike.
template <typename Record>
Record WithSizesOf(const KernelLaunch& launch) {
  Record record = {};
  record.gridDimX = launch.grid.x;
  record.gridDimY = launch.grid.y;
  record.gridDimZ = launch.grid.z;
  record.blockDimX = launch.block.x;
  record.blockDimY = launch.block.y;
  record.blockDimZ = launch.block.z;
  record.sharedMemBytes = launch.shared_bytes;
  return record;
}

bool IsMap(const KernelArgument& argument) { return argument.tensor_map.has_value(); }

}  // namespace

PreparedLaunch::PreparedLaunch(const Api* api, const LoadedKernel& kernel,
                               const KernelLaunch& launch)
    : api_(api),
      launch_(launch),
      function_(kernel.function),
      action_(absl::StrCat("launching kernel '", kernel.name, "'")),
      maps_(std::ranges::count_if(launch.arguments, IsMap)) {
  // CUDA reads as many bytes at each as the parameter has: the low ones, on a little-endian host.
  CUtensorMap* next_map = maps_.data();
  for (KernelArgument& argument : launch_.arguments) {
    parameters_.push_back(IsMap(argument) ? static_cast<void*>(next_map++) : &argument.bits);
  }
  if (launch.cluster > 1) {
    AddAttribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {
        static_cast<unsigned>(launch.cluster), 1, 1};
  }
}

absl::StatusOr<std::unique_ptr<PreparedLaunch>> PreparedLaunch::Create(const Api* api,
                                                                       const Gpu& target,
                                                                       const Blas* blas,
                                                                       LoadedKernel& kernel,
                                                                       const KernelLaunch& launch) {
  std::unique_ptr<PreparedLaunch> prepared(new PreparedLaunch(api, kernel, launch));
  RETURN_IF_ERROR(Within(prepared->action_, prepared->Admit(target, kernel)));
  RETURN_IF_ERROR(prepared->EncodeMaps());
  if (launch.cooperative) prepared->AddAttribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  if (launch.library && blas != nullptr) {
    absl::StatusOr<std::unique_ptr<MatmulPlan>> plan = MatmulPlan::Create(*blas, launch);
    prepared->library_refusal_ = Within(prepared->action_, plan.status());
    prepared->plan_ = std::move(plan).value_or(nullptr);
  }
  // A cooperative grid counts on having the whole card, so nothing overlaps either end of it.
  prepared->may_overlap_ = kernel.starts_early && !launch.cooperative && !prepared->uses_library();
  return prepared;
}

CUlaunchAttributeValue& PreparedLaunch::AddAttribute(CUlaunchAttributeID id) {
  CUlaunchAttribute& attribute = attributes_.emplace_back();
  attribute.id = id;
  return attribute.value;
}

void PreparedLaunch::StartEarly() {
  AddAttribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      .programmaticStreamSerializationAllowed = 1;
}

CUlaunchConfig PreparedLaunch::Config(CUstream stream) {
  auto config = WithSizesOf<CUlaunchConfig>(launch_);
  config.hStream = stream;
  config.attrs = attributes_.data();
  config.numAttrs = attributes_.size();
  return config;
}

absl::Status PreparedLaunch::Admit(const Gpu& target, LoadedKernel& kernel) {
  if (!SizesFit(launch_)) return BadInput("a size of its grid or block is not in [1, 2^31)");
  if (launch_.shared_bytes < 0 || launch_.shared_bytes > target.shared_bytes_per_block) {
    return BadInput("it needs ", launch_.shared_bytes, " bytes of shared memory, and the card has ",
                    target.shared_bytes_per_block);
  }
  if (launch_.cluster > 1 && target.max_cluster == 1) return BadInput("the card has no clusters");

  if (launch_.shared_bytes > kernel.shared_bytes_allowed) {
    RETURN_IF_ERROR(api_->Check(
        api_->FuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               static_cast<int>(launch_.shared_bytes)),
        "opting in to shared memory"));
    kernel.shared_bytes_allowed = launch_.shared_bytes;
  }
  if (launch_.cluster > target.max_cluster) {
    RETURN_IF_ERROR(api_->Check(
        api_->FuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
        "opting in to large clusters"));
  }
  if (!launch_.cooperative && launch_.cluster <= 1) return absl::OkStatus();

  ASSIGN_OR_RETURN(const int64_t resident, ResidentBlocks(target));
  const int64_t needed =
      launch_.cooperative ? launch_.grid.x * launch_.grid.y * launch_.grid.z : launch_.cluster;
  if (needed <= resident) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("its ", launch_.cooperative ? "cooperative grid" : "cluster", " needs ", needed,
                   " blocks resident at once, and the card holds ", resident,
                   ": compile the model again, with --device"));
}

absl::StatusOr<int64_t> PreparedLaunch::ResidentBlocks(const Gpu& target) {
  int count = 0;
  if (launch_.cluster > 1) {
    const CUlaunchConfig config = Config(nullptr);
    RETURN_IF_ERROR(api_->Check(api_->OccupancyMaxActiveClusters(&count, function_, &config),
                                "finding its occupancy"));
    return int64_t{count} * launch_.cluster;
  }
  const auto threads = static_cast<int>(launch_.block.x * launch_.block.y * launch_.block.z);
  RETURN_IF_ERROR(api_->Check(api_->OccupancyMaxActiveBlocksPerMultiprocessor(
                                  &count, function_, threads, launch_.shared_bytes),
                              "finding its occupancy"));
  return int64_t{count} * target.sm_count;
}

absl::Status PreparedLaunch::EncodeMaps() {
  CUtensorMap* next_map = maps_.data();
  for (const KernelArgument& argument : launch_.arguments) {
    if (!argument.tensor_map) continue;
    const absl::Status encoded =
        EncodeTensorMap(*api_, *argument.tensor_map, argument.bits, next_map++);
    if (!encoded.ok()) return Within(absl::StrCat(action_, ": '", argument.name, "'"), encoded);
  }
  return absl::OkStatus();
}

bool PreparedLaunch::Matches(const KernelLaunch& launch) const {
  return ShapeOf(launch_) == ShapeOf(launch) &&
         std::ranges::equal(launch_.arguments, launch.arguments, {}, IsMap, IsMap) &&
         MatmulPlan::Interchangeable(launch_, launch);
}

absl::StatusOr<bool> PreparedLaunch::SetArguments(const KernelLaunch& launch) {
  bool changed = plan_ != nullptr && plan_->FollowWorkspace(), map_changed = false;
  for (size_t i = 0; i < launch.arguments.size(); ++i) {
    KernelArgument& own = launch_.arguments[i];
    const KernelArgument& given = launch.arguments[i];
    if (own.bits == given.bits && own.tensor_map == given.tensor_map) continue;
    own.bits = given.bits;
    own.tensor_map = given.tensor_map;
    changed = true;
    map_changed |= IsMap(own);
  }
  if (map_changed) RETURN_IF_ERROR(EncodeMaps());
  return changed;
}

absl::Status PreparedLaunch::Run(CUstream stream) {
  if (plan_ != nullptr) {
    const absl::Status called = plan_->Run(launch_, stream);
    if (!absl::IsUnimplemented(called)) return Within(action_, called);
    library_refusal_ = Within(action_, called);
    plan_.reset();
  }
  const CUlaunchConfig config = Config(stream);
  return api_->Check(api_->LaunchKernelEx(&config, function_, parameters_.data(), nullptr),
                     action_);
}

absl::Status PreparedLaunch::Update(CUgraphExec graph, CUgraphNode node) {
  auto parameters = WithSizesOf<CUDA_KERNEL_NODE_PARAMS_v2>(launch_);
  parameters.func = function_;
  parameters.kernelParams = parameters_.data();
  return api_->Check(api_->GraphExecKernelNodeSetParams(graph, node, &parameters), "updating it");
}

}  // namespace cinn_like::cuda
