#include "tests/runtime/cuda/mock_cuda.h"

#include <cudaTypedefs.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

// cuda.h leaves the types behind its handles for the driver to define.
struct CUfunc_st {
  std::string name;
  std::shared_ptr<const cinn_like::MockFunction> code;
  int shared_limit = 48 * 1024;
  unsigned cluster_limit = 8;
};
struct CUmod_st {
  std::string code;
  CUfunc_st function;
};
struct CUgraphNode_st {
  cinn_like::MockLaunch launch;
};
struct CUgraph_st {
  std::vector<std::unique_ptr<CUgraphNode_st>> nodes;
  CUgraphNode last = nullptr;
};
struct CUgraphExec_st {
  std::vector<std::pair<CUgraphNode, cinn_like::MockLaunch>> nodes;
};
struct CUevent_st {
  // Negative until the stream reaches it.
  float milliseconds = -1;
  // It follows this many pieces of the stream's work.
  CUstream stream = nullptr;
  size_t position = 0;
};
struct CUstream_st {
  std::deque<std::function<CUresult()>> pending;
  size_t started = 0;
  CUgraph capture = nullptr;
  CUresult lasting_error = CUDA_SUCCESS;
};
struct CUctx_st {};

namespace cinn_like {
namespace {

MockCuda& mock = MockCudaState();
CUctx_st primary_context;
// Calls may come after static destructors have run.
CUstream_st& legacy_stream = *new CUstream_st;
auto& mapped_addresses = *new std::map<void*, CUdeviceptr>;
thread_local int context_depth = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

constexpr CUresult kOk = CUDA_SUCCESS;

template <typename Value, typename Given>
CUresult Give(Value* out, Given value) {
  *out = value;
  return kOk;
}

template <typename Object>
CUresult Make(Object** handle) {
  ++mock.live_objects;
  return Give(handle, new Object);
}

template <typename Object>
CUresult Destroy(Object* handle) {
  --mock.live_objects;
  delete handle;
  return kOk;
}

// The null stream is the legacy one. Any other argument stays as it is.
CUstream Named(CUstream stream) { return stream != nullptr ? stream : &legacy_stream; }
auto Named(auto other) { return other; }

CUresult Counted(CUresult made) {
  if (made == kOk) ++mock.live_objects;
  return made;
}

CUresult Allocate(CUdeviceptr* address, size_t bytes) {
  return bytes > 0 ? Counted(mock.device->Allocate(address, bytes)) : CUDA_ERROR_INVALID_VALUE;
}

CUresult Free(CUdeviceptr address) {
  --mock.live_objects;
  mock.device->Free(address);
  return kOk;
}

CUresult AllocateHost(void** memory, size_t bytes, unsigned flags) {
  if (bytes == 0 || (flags & CU_MEMHOSTALLOC_DEVICEMAP) == 0) return CUDA_ERROR_INVALID_VALUE;
  CUdeviceptr address = 0;
  const CUresult made = Counted(mock.device->AllocateMapped(&address, memory, bytes));
  if (made == kOk) mapped_addresses[*memory] = address;
  return made;
}

CUresult FreeHost(void* memory) { return Free(mapped_addresses.extract(memory).mapped()); }

CUresult Enqueue(CUstream stream, std::function<CUresult()> work) {
  if (stream->capture != nullptr) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  stream->pending.push_back(std::move(work));
  return stream->lasting_error;
}

CUresult EnqueueLaunch(CUstream stream, const MockLaunch& launch) {
  return Enqueue(stream, [=] {
    ++mock.launch_count;
    if (mock.keeps_launches) mock.launches.push_back(launch);
    return launch.work ? launch.work() : launch.function->run(launch);
  });
}

CUresult RunUpTo(CUstream stream, size_t position) {
  while (stream->started < position) {
    const std::function<CUresult()> work = std::move(stream->pending.front());
    stream->pending.pop_front();
    ++stream->started;
    if (stream->lasting_error == kOk) stream->lasting_error = work();
  }
  return stream->lasting_error;
}

CUresult Synchronize(CUstream stream) {
  if (stream->capture != nullptr) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return RunUpTo(stream, stream->started + stream->pending.size());
}

CUresult WaitForEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  return Enqueue(stream, [mark = *event] { return RunUpTo(mark.stream, mark.position); });
}

CUresult Fill(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
  return MockSubmit(stream, {.kernel = "memset", .work = [=] {
                               return mock.device->Write(address, std::vector(bytes, value).data(),
                                                         bytes);
                             }});
}

CUresult CopyWithin(CUdeviceptr to, CUdeviceptr from, size_t count, CUstream stream) {
  return MockSubmit(
      stream, {.kernel = "memcpy", .work = [=] {
                 std::vector<char> bytes(count);
                 const CUresult read = mock.device->Read(bytes.data(), from, count);
                 return read != CUDA_SUCCESS ? read : mock.device->Write(to, bytes.data(), count);
               }});
}

CUresult EncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* first,
                     const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                     const cuuint32_t* steps, CUtensorMapInterleave interleave,
                     CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                     CUtensorMapFloatOOBfill fill) {
  const auto address = reinterpret_cast<uint64_t>(first);
  bool valid = reinterpret_cast<uint64_t>(map) % 64 == 0 && address % 16 == 0 && rank >= 1 &&
               rank <= 5 && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
               fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  for (unsigned axis = 0; valid && axis < rank; ++axis) {
    valid = extents[axis] > 0 && box[axis] > 0 && box[axis] <= 256 && steps[axis] == 1 &&
            (axis == 0 || strides[axis - 1] % 16 == 0);
  }
  if (!valid) return CUDA_ERROR_INVALID_VALUE;
  mock.maps.push_back({type,
                       address,
                       {extents, extents + rank},
                       {strides, strides + rank - 1},
                       {box, box + rank},
                       swizzle});
  return Give(&map->opaque[0], mock.maps.size());
}

// For CUlaunchConfig and CUDA_KERNEL_NODE_PARAMS.
void Describe(const auto& sizes, CUfunction function, void** parameters, MockLaunch* launch) {
  launch->kernel = function->name;
  launch->grid_and_block = {sizes.gridDimX,  sizes.gridDimY,  sizes.gridDimZ,
                            sizes.blockDimX, sizes.blockDimY, sizes.blockDimZ};
  launch->shared_bytes = sizes.sharedMemBytes;
  launch->arguments.clear();
  launch->function = function->code;
  for (const size_t bytes : function->code->parameter_bytes)
    std::memcpy(&launch->arguments.emplace_back(), *parameters++,
                std::min(bytes, sizeof(uint64_t)));
}

CUresult LaunchKernel(const CUlaunchConfig* config, CUfunction function, void** parameters,
                      void** /*extra*/) {
  MockLaunch launch;
  Describe(*config, function, parameters, &launch);
  for (unsigned i = 0; i < config->numAttrs; ++i) {
    const CUlaunchAttributeID id = config->attrs[i].id;
    const CUlaunchAttributeValue& value = config->attrs[i].value;
    if (id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      launch.cluster = value.clusterDim.x * value.clusterDim.y * value.clusterDim.z;
    } else if (id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) {
      launch.cooperative = value.cooperative != 0;
    } else if (id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      launch.dependent = value.programmaticStreamSerializationAllowed != 0;
    } else {
      return CUDA_ERROR_INVALID_VALUE;
    }
  }
  if (launch.shared_bytes > function->shared_limit) return CUDA_ERROR_INVALID_VALUE;
  if (launch.cluster > function->cluster_limit || config->gridDimX % launch.cluster != 0) {
    return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  return MockSubmit(Named(config->hStream), launch);
}

CUresult SetFunctionAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
    return Give(&function->cluster_limit, value != 0 ? 16 : 8);
  }
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
      value <= mock.attributes[CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN]) {
    return Give(&function->shared_limit, value);
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult GetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t*, CUgraph*,
                        const CUgraphNode** nodes, const CUgraphEdgeData**, size_t* count) {
  if (stream->capture == nullptr) return Give(status, CU_STREAM_CAPTURE_STATUS_NONE);
  *nodes = &stream->capture->last;
  *count = stream->capture->last != nullptr ? 1 : 0;
  return Give(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

CUresult Instantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  Make(executable);
  for (const auto& node : graph->nodes) (*executable)->nodes.emplace_back(node.get(), node->launch);
  return kOk;
}

CUresult SetNodeParameters(CUgraphExec executable, CUgraphNode node,
                           const CUDA_KERNEL_NODE_PARAMS_v2* parameters) {
  for (auto& [original, launch] : executable->nodes) {
    if (original != node || launch.work) continue;
    Describe(*parameters, parameters->func, parameters->kernelParams, &launch);
    return kOk;
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult LaunchGraph(CUgraphExec executable, CUstream stream) {
  if (stream->capture != nullptr) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  CUresult result = kOk;
  for (const auto& [node, launch] : executable->nodes) result = EnqueueLaunch(stream, launch);
  return result;
}

enum class Needs { kNothing, kDriver, kContext, kNoCapture };

// Counts a call, and fails it when told to, or where the real function would for what it lacks.
std::optional<CUresult> Refusal(const std::string& name, Needs needs) {
  const int count = ++mock.calls[name];
  if (needs >= Needs::kDriver && mock.ended != kOk) return mock.ended;
  if (needs >= Needs::kContext && context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (needs >= Needs::kNoCapture && mock.capturing &&
      capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
    ++mock.spoiled_captures;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  if (mock.shortages.contains(name) && mock.shortages[name] == count)
    return CUDA_ERROR_OUT_OF_MEMORY;
  return mock.failures.contains(name) ? std::optional(mock.failures[name]) : std::nullopt;
}

// The function that cuGetProcAddress hands out for `Body`.
template <typename Pointer, typename Body>
struct Entry;
template <typename... Parameters, typename Body>
struct Entry<CUresult (*)(Parameters...), Body> {
  static inline const std::string* name;
  static inline Needs needs;
  static CUresult Call(Parameters... parameters) {
    const std::unique_lock lock = LockMockCuda();
    if (const std::optional<CUresult> refusal = Refusal(*name, needs)) return *refusal;
    return Body()(Named(parameters)...);
  }
};

using Table = std::map<std::pair<std::string, int>, void*>;

template <typename Pointer, typename Body>
Table::value_type Row(const char* name, int version, Needs needs, Body /*body*/) {
  Entry<Pointer, Body>::name = new std::string(name);
  Entry<Pointer, Body>::needs = needs;
  return {{name, version}, reinterpret_cast<void*>(Entry<Pointer, Body>::Call)};
}

// `result` is an expression in the parameters.
#define ROW(name, version, needs, parameters, result) \
  Row<PFN_##name##_v##version>(#name, version, Needs::needs, [] parameters { return result; })
#define FORWARD(name, version, needs, function)              \
  Row<PFN_##name##_v##version>(#name, version, Needs::needs, \
                               [](auto... all) { return function(all...); })

const char* ErrorName(CUresult error) {
  return error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : nullptr;
}

CUresult Count(int* counter, int change) { return Give(counter, *counter + change); }

CUresult LoadModule(CUmodule* module, const void* image) {
  std::string code;
  if (const CUresult loaded = mock.device->Load(image, &code); loaded != kOk) return loaded;
  Make(module);
  return Give(&(*module)->code, code);
}

CUresult GetFunction(CUfunction* function, CUmodule module, const char* name) {
  const auto code = std::make_shared<MockFunction>();
  module->function = {name, code};
  const CUresult found = mock.device->Find(module->code, name, code.get());
  return found == kOk ? Give(function, &module->function) : found;
}

// Each kernel takes a millisecond.
CUresult RecordEvent(CUevent event, CUstream stream) {
  *event = {.stream = stream, .position = stream->started + stream->pending.size() + 1};
  return Enqueue(stream, [=] { return Give(&event->milliseconds, mock.launch_count); });
}

CUresult ElapsedTime(float* milliseconds, CUevent start, CUevent stop) {
  if (start->milliseconds < 0 || stop->milliseconds < 0) return CUDA_ERROR_NOT_READY;
  return Give(milliseconds, stop->milliseconds - start->milliseconds);
}

Table Functions() {
  return {
      ROW(cuGetErrorName, 6000, kNothing, (auto error, auto name), Give(name, ErrorName(error))),
      ROW(cuGetErrorString, 6000, kNothing, (auto, auto text), Give(text, "mock error")),
      ROW(cuInit, 2000, kDriver, (auto), mock.devices > 0 ? kOk : CUDA_ERROR_NO_DEVICE),
      ROW(cuDeviceGetCount, 2000, kDriver, (auto count), Give(count, mock.devices)),
      ROW(cuDeviceGet, 2000, kDriver, (auto device, auto ordinal), Give(device, ordinal)),
      ROW(cuDeviceGetName, 2000, kDriver, (auto name, auto size, auto),
          (std::snprintf(name, size, "Mock GPU"), kOk)),
      ROW(cuDeviceGetAttribute, 2000, kDriver, (auto value, auto which, auto),
          Give(value, mock.attributes[which])),
      ROW(cuDevicePrimaryCtxRetain, 7000, kDriver, (auto context, auto),
          (++mock.live_objects, Give(context, &primary_context))),
      ROW(cuDevicePrimaryCtxRelease, 11000, kDriver, (auto), Count(&mock.live_objects, -1)),
      ROW(cuCtxPushCurrent, 4000, kDriver, (auto context),
          context == &primary_context ? Count(&context_depth, 1) : CUDA_ERROR_INVALID_CONTEXT),
      ROW(cuThreadExchangeStreamCaptureMode, 10010, kDriver, (auto mode),
          Give(mode, std::exchange(capture_mode, *mode))),
      ROW(cuCtxPopCurrent, 4000, kContext, (auto), Count(&context_depth, -1)),
      FORWARD(cuMemAlloc, 3020, kNoCapture, Allocate),
      FORWARD(cuMemFree, 3020, kNoCapture, Free),
      FORWARD(cuMemHostAlloc, 2020, kNoCapture, AllocateHost),
      FORWARD(cuMemFreeHost, 2000, kNoCapture, FreeHost),
      ROW(cuMemHostGetDevicePointer, 3020, kContext, (auto address, auto host, auto),
          Give(address, mapped_addresses.at(host))),
      ROW(cuMemcpyHtoDAsync, 3020, kContext, (auto to, auto from, auto bytes, auto stream),
          Enqueue(stream, [=] { return mock.device->Write(to, from, bytes); })),
      ROW(cuMemcpyDtoHAsync, 3020, kContext, (auto to, auto from, auto bytes, auto stream),
          Enqueue(stream, [=] { return mock.device->Read(to, from, bytes); })),
      FORWARD(cuModuleLoadData, 2000, kNoCapture, LoadModule),
      FORWARD(cuModuleUnload, 2000, kNoCapture, Destroy),
      FORWARD(cuModuleGetFunction, 2000, kContext, GetFunction),
      FORWARD(cuFuncSetAttribute, 9000, kContext, SetFunctionAttribute),
      ROW(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050, kContext,
          (auto count, auto function, auto threads, auto bytes),
          Give(count, bytes <= function->shared_limit
                          ? function->code->resident_blocks(threads, bytes)
                          : 0)),
      ROW(cuOccupancyMaxActiveClusters, 11070, kContext, (auto count, auto, auto config),
          config->numAttrs > 0 ? Give(count, mock.resident_clusters) : CUDA_ERROR_INVALID_VALUE),
      FORWARD(cuLaunchKernelEx, 11060, kContext, LaunchKernel),
      ROW(cuStreamCreate, 2000, kContext, (auto stream, auto), Make(stream)),
      FORWARD(cuMemcpyDtoDAsync, 3020, kContext, CopyWithin),
      FORWARD(cuMemsetD8Async, 3020, kContext, Fill),
      FORWARD(cuTensorMapEncodeTiled, 12000, kContext, EncodeTiled),
      FORWARD(cuStreamWaitEvent, 3020, kContext, WaitForEvent),
      ROW(cuStreamIsCapturing, 10000, kContext, (auto stream, auto status),
          Give(status, stream->capture != nullptr ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                  : CU_STREAM_CAPTURE_STATUS_NONE)),
      FORWARD(cuStreamDestroy, 4000, kContext, Destroy),
      FORWARD(cuStreamSynchronize, 2000, kNoCapture, Synchronize),
      ROW(cuStreamBeginCapture, 10010, kContext, (auto stream, auto), Make(&stream->capture)),
      FORWARD(cuStreamGetCaptureInfo, 12030, kContext, GetCaptureInfo),
      ROW(cuStreamEndCapture, 10000, kContext, (auto stream, auto graph),
          Give(graph, std::exchange(stream->capture, nullptr))),
      FORWARD(cuGraphInstantiateWithFlags, 11040, kContext, Instantiate),
      FORWARD(cuGraphExecKernelNodeSetParams, 12000, kContext, SetNodeParameters),
      FORWARD(cuGraphLaunch, 10000, kContext, LaunchGraph),
      FORWARD(cuGraphExecDestroy, 10000, kNoCapture, Destroy),
      FORWARD(cuGraphDestroy, 10000, kContext, Destroy),
      ROW(cuEventCreate, 2000, kContext, (auto event, auto), Make(event)),
      FORWARD(cuEventDestroy, 4000, kContext, Destroy),
      FORWARD(cuEventRecord, 2000, kContext, RecordEvent),
      FORWARD(cuEventElapsedTime, 2000, kContext, ElapsedTime),
  };
}

}  // namespace

MockCuda& ResetMockCuda() { return mock = {}; }
int MockContextDepth() { return context_depth; }

MockCuda& MockCudaState() {
  static auto* const kState = new MockCuda;
  return *kState;
}

std::unique_lock<std::recursive_mutex> LockMockCuda() {
  static auto* const kMutex = new std::recursive_mutex;
  return std::unique_lock(*kMutex);
}

CUresult MockSubmit(CUstream stream, MockLaunch launch) {
  CUgraph graph = Named(stream)->capture;
  if (graph == nullptr) return EnqueueLaunch(Named(stream), launch);
  launch.from_graph = true;
  graph->nodes.push_back(std::make_unique<CUgraphNode_st>(CUgraphNode_st{launch}));
  return Give(&graph->last, graph->nodes.back().get());
}

MockStream::MockStream() : stream_(new CUstream_st) {}
MockStream::~MockStream() { delete stream_; }

CUresult MockStream::Synchronize() const {
  const std::unique_lock lock = LockMockCuda();
  return cinn_like::Synchronize(stream_);
}

std::function<CUresult()> MockStream::Capture(const std::function<void()>& work) const {
  const auto graph = std::make_shared<CUgraph_st>();
  stream_->capture = graph.get();
  mock.capturing = true;
  work();
  mock.capturing = false;
  stream_->capture = nullptr;
  return [this, graph] {
    for (const auto& node : graph->nodes) EnqueueLaunch(stream_, node->launch);
    return Synchronize();
  };
}

}  // namespace cinn_like

// cuda.h declares these two, and gives the second its _v2 name.

CUresult cuDriverGetVersion(int* version) {
  return cinn_like::Give(version, cinn_like::mock.driver_version);
}

CUresult cuGetProcAddress(const char* symbol, void** address, int version, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*status*/) {
  using cinn_like::mock;
  static const cinn_like::Table kFunctions = cinn_like::Functions();
  if (version > mock.driver_version) return CUDA_ERROR_INVALID_VALUE;
  const auto row = kFunctions.find({symbol, version});
  *address = row != kFunctions.end() && symbol != mock.missing_symbol ? row->second : nullptr;
  return CUDA_SUCCESS;
}
