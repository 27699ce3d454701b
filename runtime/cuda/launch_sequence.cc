#include "runtime/cuda/launch_sequence.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

namespace cinn_like::cuda {

namespace {

// Updating a node is a call into the driver, as launching it is. With more updates than this, and
// for most nodes, a graph saves no calls.
constexpr size_t kFewUpdates = 4;

}  // namespace

LaunchSequence::~LaunchSequence() { DropGraphs(); }

absl::StatusOr<std::unique_ptr<LaunchSequence>> LaunchSequence::Create(
    const Api* api, const Gpu& target, const Blas* blas, absl::Span<LoadedKernel> kernels,
    absl::Span<const KernelLaunch> launches) {
  std::unique_ptr<LaunchSequence> sequence(new LaunchSequence(api));
  bool previous_overlaps = false;
  for (const KernelLaunch& launch : launches) {
    if (launch.kernel < 0 || launch.kernel >= std::ssize(kernels)) {
      return BadInput("no kernel has the handle ", launch.kernel);
    }
    ASSIGN_OR_RETURN(auto prepared,
                     PreparedLaunch::Create(api, target, blas, kernels[launch.kernel], launch));
    const bool overlaps = prepared->may_overlap();
    if (std::exchange(previous_overlaps, overlaps) && overlaps) prepared->StartEarly();
    sequence->steps_.push_back({std::move(prepared)});
  }
  return sequence;
}

bool LaunchSequence::Matches(absl::Span<const KernelLaunch> launches) const {
  return std::ranges::equal(steps_, launches, [](const Step& step, const KernelLaunch& launch) {
    return step.launch->Matches(launch);
  });
}

absl::Status LaunchSequence::SetArguments(absl::Span<const KernelLaunch> launches) {
  for (size_t i = 0; i < steps_.size(); ++i) {
    ASSIGN_OR_RETURN(steps_[i].changed, steps_[i].launch->SetArguments(launches[i]));
  }
  const size_t changes = std::ranges::count(steps_, true, &Step::changed);
  if (changes > std::max(kFewUpdates, steps_.size() / 2)) {
    if (!graphs_.empty()) {
      DropGraphs();
      wants_capture_ = true;
      // Arguments that settle and move by turns must not cost a capture at each turn.
      patience_ *= 2;
    }
    delay_ = patience_;
    return absl::OkStatus();
  }
  for (Step& step : steps_) {
    if (!step.changed) continue;
    if (step.graph != nullptr && step.node != nullptr) {
      if (const absl::Status updated = step.launch->Update(step.graph, step.node); !updated.ok())
        GiveUpGraphs(updated);
    } else if (step.graph != nullptr) {
      DropGraphs();
      wants_capture_ = step.stays_outside = true;
    } else {
      step.stays_outside |= step.launch->uses_library();
    }
  }
  return absl::OkStatus();
}

absl::Status LaunchSequence::CaptureSteps(const Graph& graph, CUstream stream) {
  for (size_t i = graph.begin; i < graph.end; ++i) {
    Step& step = steps_[i];
    RETURN_IF_ERROR(step.launch->Run(stream));
    if (step.launch->uses_library()) continue;
    // What the next launch would depend on is the node that this one just made.
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode* nodes = nullptr;
    const CUgraphEdgeData* edges = nullptr;
    size_t count = 0;
    RETURN_IF_ERROR(api_->Check(
        api_->StreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        "finding a graph node"));
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE || count != 1) {
      return absl::InternalError("a kernel did not make one graph node");
    }
    step.node = nodes[0];
  }
  return absl::OkStatus();
}

absl::Status LaunchSequence::MakeGraph(Graph& graph, CUstream stream) {
  // This mode leaves other threads, such as PyTorch's, free to allocate meanwhile.
  RETURN_IF_ERROR(api_->Check(api_->StreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL),
                              "starting a capture"));
  absl::Status captured = CaptureSteps(graph, stream);
  captured.Update(api_->Check(api_->StreamEndCapture(stream, &graph.source), "ending a capture"));
  RETURN_IF_ERROR(captured);
  CUgraphExec executable = nullptr;
  RETURN_IF_ERROR(api_->Check(api_->GraphInstantiateWithFlags(&executable, graph.source, 0),
                              "instantiating it"));
  graph.executable = executable;
  for (size_t i = graph.begin; i < graph.end; ++i) steps_[i].graph = executable;
  return absl::OkStatus();
}

void LaunchSequence::Capture(CUstream stream) {
  if (delay_ > 0) {
    --delay_;
    return;
  }
  if (!std::exchange(wants_capture_, false)) return;
  for (size_t begin = 0, end = 0; begin < steps_.size(); begin = ++end) {
    while (end < steps_.size() && !steps_[end].stays_outside) ++end;
    // A single launch costs no more than a graph's.
    if (end - begin < 2) continue;
    if (const absl::Status made = MakeGraph(graphs_.emplace_back(Graph{begin, end}), stream);
        !made.ok()) {
      GiveUpGraphs(made);
      return;
    }
  }
}

void LaunchSequence::DropGraphs() {
  // CUDA frees a graph that is still running once it is done.
  for (const Graph& graph : std::exchange(graphs_, {})) {
    if (graph.executable != nullptr) api_->GraphExecDestroy(graph.executable);
    if (graph.source != nullptr) api_->GraphDestroy(graph.source);
  }
  for (Step& step : steps_) {
    step.graph = nullptr;
    step.node = nullptr;
  }
}

void LaunchSequence::GiveUpGraphs(const absl::Status& cause) {
  LOG(WARNING) << "running without a CUDA graph: " << cause.message();
  graph_refusal_ = Within("making a CUDA graph", cause);
  DropGraphs();
}

absl::Status LaunchSequence::ForbiddenFallback() const {
  if (!strict_) return absl::OkStatus();
  absl::Status refusal = graph_refusal_;
  for (const Step& step : steps_) refusal.Update(step.launch->library_refusal());
  if (refusal.ok()) return refusal;
  return absl::InternalError(
      absl::StrCat(refusal.message(), ", and CINN_LIKE_CUDA_STRICT allows no fallback"));
}

absl::Status LaunchSequence::RunSteps(size_t begin, size_t end, CUstream stream) {
  for (size_t i = begin; i < end; ++i) RETURN_IF_ERROR(steps_[i].launch->Run(stream));
  return absl::OkStatus();
}

absl::Status LaunchSequence::Run(CUstream stream) {
  size_t done = 0;
  for (const Graph& graph : graphs_) {
    RETURN_IF_ERROR(RunSteps(done, graph.begin, stream));
    RETURN_IF_ERROR(
        api_->Check(api_->GraphLaunch(graph.executable, stream), "launching a CUDA graph"));
    done = graph.end;
  }
  RETURN_IF_ERROR(RunSteps(done, steps_.size(), stream));
  return ForbiddenFallback();
}

absl::Status LaunchSequence::RunWithoutGraphs(CUstream stream) {
  RETURN_IF_ERROR(RunSteps(0, steps_.size(), stream));
  return ForbiddenFallback();
}

}  // namespace cinn_like::cuda
