#include "runtime/cuda/launch_sequence.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <limits>
#include <tuple>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace cinn_like::cuda {
namespace {

using Attributes = absl::InlinedVector<CUlaunchAttribute, 3>;

// All of a launch but the values of its arguments.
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

CUlaunchAttributeValue& AddAttribute(CUlaunchAttributeID id, Attributes* attributes) {
  CUlaunchAttribute& attribute = attributes->emplace_back();
  attribute.id = id;
  return attribute.value;
}

Attributes ClusterAttributes(const KernelLaunch& launch) {
  Attributes attributes;
  if (launch.cluster > 1) {
    AddAttribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &attributes).clusterDim = {
        static_cast<unsigned>(launch.cluster), 1, 1};
  }
  return attributes;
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

// The result points into `attributes`.
CUlaunchConfig ConfigOf(const KernelLaunch& launch, CUstream stream, Attributes& attributes) {
  auto config = WithSizesOf<CUlaunchConfig>(launch);
  config.hStream = stream;
  config.attrs = attributes.data();
  config.numAttrs = attributes.size();
  return config;
}

// CUDA reads as many bytes at each as the parameter has: the low ones, on a little-endian host.
absl::InlinedVector<void*, 16> ArgumentPointers(KernelLaunch& launch) {
  absl::InlinedVector<void*, 16> pointers;
  for (KernelArgument& argument : launch.arguments) pointers.push_back(&argument.bits);
  return pointers;
}

}  // namespace

struct LaunchSequence::Step {
  KernelLaunch launch;
  CUfunction function = nullptr;
  // Such as "launching kernel 'softmax'".
  std::string action;
  Attributes attributes;
  CUgraphNode node = nullptr;
};

LaunchSequence::LaunchSequence(const Api* api, CUstream stream) : api_(api), stream_(stream) {}

LaunchSequence::~LaunchSequence() {
  // CUDA frees a graph that is still running once it is done.
  if (executable_ != nullptr) api_->GraphExecDestroy(executable_);
  if (graph_ != nullptr) api_->GraphDestroy(graph_);
}

absl::StatusOr<std::unique_ptr<LaunchSequence>> LaunchSequence::Create(
    const Api* api, const Target& target, CUstream stream, absl::Span<LoadedKernel> kernels,
    absl::Span<const KernelLaunch> launches) {
  std::unique_ptr<LaunchSequence> sequence(new LaunchSequence(api, stream));
  bool previous_overlaps = false;
  for (const KernelLaunch& launch : launches) {
    if (launch.kernel < 0 || launch.kernel >= std::ssize(kernels)) {
      return BadInput("no kernel has the handle ", launch.kernel);
    }
    LoadedKernel& kernel = kernels[launch.kernel];
    Step step = {launch, kernel.function, absl::StrCat("launching kernel '", kernel.name, "'"),
                 ClusterAttributes(launch)};
    RETURN_IF_ERROR(Within(step.action, sequence->Admit(target, step, &kernel)));

    if (launch.cooperative) {
      AddAttribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &step.attributes).cooperative = 1;
    }
    // A cooperative grid counts on having the whole card, so nothing overlaps either end of it.
    const bool overlaps = kernel.starts_early && !launch.cooperative;
    if (std::exchange(previous_overlaps, overlaps) && overlaps) {
      AddAttribute(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, &step.attributes)
          .programmaticStreamSerializationAllowed = 1;
    }
    sequence->steps_.push_back(std::move(step));
  }
  return sequence;
}

absl::Status LaunchSequence::Admit(const Target& target, const Step& step,
                                   LoadedKernel* kernel) const {
  const KernelLaunch& launch = step.launch;
  if (!SizesFit(launch)) return BadInput("a size of its grid or block is not in [1, 2^31)");
  if (launch.shared_bytes < 0 || launch.shared_bytes > target.shared_bytes_per_block) {
    return BadInput("it needs ", launch.shared_bytes, " bytes of shared memory, and the card has ",
                    target.shared_bytes_per_block);
  }
  if (launch.cluster > 1 && target.max_cluster == 1) return BadInput("the card has no clusters");

  if (launch.shared_bytes > kernel->shared_bytes_allowed) {
    RETURN_IF_ERROR(api_->Check(
        api_->FuncSetAttribute(step.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               static_cast<int>(launch.shared_bytes)),
        "opting in to shared memory"));
    kernel->shared_bytes_allowed = launch.shared_bytes;
  }
  if (launch.cluster > target.max_cluster) {
    RETURN_IF_ERROR(
        api_->Check(api_->FuncSetAttribute(step.function,
                                           CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
                    "opting in to large clusters"));
  }
  if (!launch.cooperative && launch.cluster <= 1) return absl::OkStatus();

  ASSIGN_OR_RETURN(const int64_t resident, ResidentBlocks(target, step));
  const int64_t needed =
      launch.cooperative ? launch.grid.x * launch.grid.y * launch.grid.z : launch.cluster;
  if (needed <= resident) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("its ", launch.cooperative ? "cooperative grid" : "cluster", " needs ", needed,
                   " blocks resident at once, and the card holds ", resident));
}

absl::StatusOr<int64_t> LaunchSequence::ResidentBlocks(const Target& target,
                                                       const Step& step) const {
  const KernelLaunch& launch = step.launch;
  int count = 0;
  if (launch.cluster > 1) {
    Attributes attributes = ClusterAttributes(launch);
    const CUlaunchConfig config = ConfigOf(launch, stream_, attributes);
    RETURN_IF_ERROR(api_->Check(api_->OccupancyMaxActiveClusters(&count, step.function, &config),
                                "finding its occupancy"));
    return int64_t{count} * launch.cluster;
  }
  const auto threads = static_cast<int>(launch.block.x * launch.block.y * launch.block.z);
  RETURN_IF_ERROR(api_->Check(api_->OccupancyMaxActiveBlocksPerMultiprocessor(
                                  &count, step.function, threads, launch.shared_bytes),
                              "finding its occupancy"));
  return int64_t{count} * target.sm_count;
}

bool LaunchSequence::Matches(absl::Span<const KernelLaunch> launches) const {
  return std::ranges::equal(steps_, launches, [](const Step& step, const KernelLaunch& launch) {
    return ShapeOf(step.launch) == ShapeOf(launch);
  });
}

void LaunchSequence::SetArguments(absl::Span<const KernelLaunch> launches) {
  for (size_t i = 0; i < steps_.size(); ++i) {
    Step& step = steps_[i];
    bool changed = false;
    for (size_t j = 0; j < step.launch.arguments.size(); ++j) {
      const uint64_t bits = launches[i].arguments[j].bits;
      changed |= std::exchange(step.launch.arguments[j].bits, bits) != bits;
    }
    if (!changed || executable_ == nullptr) continue;

    auto pointers = ArgumentPointers(step.launch);
    auto parameters = WithSizesOf<CUDA_KERNEL_NODE_PARAMS_v2>(step.launch);
    parameters.func = step.function;
    parameters.kernelParams = pointers.data();
    const CUresult result = api_->GraphExecKernelNodeSetParams(executable_, step.node, &parameters);
    if (result != CUDA_SUCCESS) DropGraph(api_->Check(result, "updating it"));
  }
}

absl::Status LaunchSequence::LaunchStep(Step& step) const {
  const CUlaunchConfig config = ConfigOf(step.launch, stream_, step.attributes);
  auto pointers = ArgumentPointers(step.launch);
  return api_->Check(api_->LaunchKernelEx(&config, step.function, pointers.data(), nullptr),
                     step.action);
}

absl::Status LaunchSequence::CaptureSteps() {
  for (Step& step : steps_) {
    RETURN_IF_ERROR(LaunchStep(step));
    // What the next launch would depend on is the node that this one just made.
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    RETURN_IF_ERROR(api_->Check(
        api_->StreamGetCaptureInfo(stream_, &status, nullptr, nullptr, &nodes, &edges, &count),
        "finding a graph node"));
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE || count != 1) {
      return absl::InternalError(absl::StrCat(step.action, " did not make one graph node"));
    }
    step.node = nodes[0];
  }
  return absl::OkStatus();
}

absl::Status LaunchSequence::MakeGraph() {
  // This mode leaves other threads, such as PyTorch's, free to allocate meanwhile.
  RETURN_IF_ERROR(
      api_->Check(api_->StreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
                  "starting a capture"));
  absl::Status captured = CaptureSteps();
  captured.Update(api_->Check(api_->StreamEndCapture(stream_, &graph_), "ending a capture"));
  RETURN_IF_ERROR(captured);
  CUgraphExec executable = nullptr;
  RETURN_IF_ERROR(
      api_->Check(api_->GraphInstantiateWithFlags(&executable, graph_, 0), "instantiating it"));
  executable_ = executable;
  return absl::OkStatus();
}

void LaunchSequence::CaptureOnce() {
  if (std::exchange(tried_capture_, true)) return;
  if (const absl::Status made = MakeGraph(); !made.ok()) DropGraph(made);
}

void LaunchSequence::DropGraph(const absl::Status& cause) {
  LOG(WARNING) << "running without a CUDA graph: " << cause.message();
  if (executable_ != nullptr) api_->GraphExecDestroy(std::exchange(executable_, nullptr));
}

absl::Status LaunchSequence::Run() {
  if (executable_ != nullptr) {
    return api_->Check(api_->GraphLaunch(executable_, stream_), "launching a CUDA graph");
  }
  for (Step& step : steps_) RETURN_IF_ERROR(LaunchStep(step));
  return absl::OkStatus();
}

}  // namespace cinn_like::cuda
