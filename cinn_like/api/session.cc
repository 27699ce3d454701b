#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cinn_like/api/boundary.h"
#include "cinn_like/api/program.h"
#include "cinn_like/api/simulated_card.h"
#include "hlir/fork_gate.h"
#include "runtime/cpu/cpu_driver.h"
#include "runtime/executor/runner.h"
#include "runtime/program/program_check.h"

namespace cinn_like {
namespace {

// On the host.
cinn_like_tensor Described(const TensorView& view) {
  return {.data = view.data,
          .device = {CINN_LIKE_CPU, 0},
          .ndim = static_cast<int32_t>(view.shape.size()),
          .dtype = boundary::ToDLPack(view.dtype),
          .shape = const_cast<int64_t*>(view.shape.data())};
}

class Session {
 public:
  absl::Status Open(const cinn_like_program& program, const char* const* flags) {
    ASSIGN_OR_RETURN(const Invocation settings, boundary::ReadFlags(Command::kApiSession, flags));
    device_ = settings.device;
    gpu_ = settings.gpu;
    if (!settings.open_dims.empty()) return BadInput("--dims: a session takes sizes, not ranges");
    RETURN_IF_ERROR(OpenDriver(program, settings.threads));
    ASSIGN_OR_RETURN(const size_t chosen, ChooseProgram(program.programs, *driver_));
    ASSIGN_OR_RETURN(runner_, Runner::Open(program.programs[chosen], driver_.get(), settings.dims,
                                           settings.reserved_sms));
    if (settings.traps_on_fault && device_ == Device::kCuda) runner_->TrapOnFaults();
    for (const auto& input : program.inputs) inputs_.names.emplace_back(input.exposed.name);
    for (const auto& output : program.outputs) outputs_.names.emplace_back(output.exposed.name);
    return absl::OkStatus();
  }

  absl::Status OutputShapes(const cinn_like_tensor* inputs, int input_count,
                            cinn_like_tensor* outputs, int output_count) {
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(View(inputs, input_count, /*has_data=*/false, inputs_));
    RETURN_IF_ERROR(outputs_.CheckCount(outputs, output_count));
    ASSIGN_OR_RETURN(const std::vector<TensorSpec> specs, runner_->OutputsFor(inputs_.views));
    for (int i = 0; i < output_count; ++i) {
      const std::vector<int64_t>& shape = specs.at(i).shape;
      if (outputs[i].ndim != std::ssize(shape) || (outputs[i].shape == nullptr && !shape.empty())) {
        return BadInput("output '", specs[i].name, "' needs an ndim of ", shape.size(),
                        ", and room for that shape");
      }
      std::ranges::copy(shape, outputs[i].shape);
      outputs[i].dtype = boundary::ToDLPack(specs[i].dtype);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> WorkspaceBytes(const cinn_like_tensor* inputs, int input_count) {
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(View(inputs, input_count, /*has_data=*/false, inputs_));
    return runner_->WorkspaceBytesFor(inputs_.views);
  }

  absl::Status Run(const cinn_like_tensor* inputs, int input_count, const cinn_like_tensor* outputs,
                   int output_count, void* stream, std::optional<Workspace> workspace = {}) {
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(View(inputs, input_count, /*has_data=*/true, inputs_));
    RETURN_IF_ERROR(View(outputs, output_count, /*has_data=*/true, outputs_));
    if (workspace) workspace->on_host = device_ != Device::kCuda;
    return runner_->RunOn(inputs_.views, outputs_.views, stream, workspace);
  }

  absl::Status RunAllocating(const cinn_like_tensor* inputs, int input_count,
                             cinn_like_allocator allocate, void* user, void* stream) {
    const std::lock_guard lock(mutex_);
    RETURN_IF_ERROR(View(inputs, input_count, /*has_data=*/true, inputs_));
    const auto source = [&](int index, const TensorSpec& spec) -> absl::StatusOr<TensorView> {
      const cinn_like_tensor wanted = Described({spec.dtype, spec.shape});
      cinn_like_tensor given = wanted;
      if (allocate(user, index, &given) != 0)
        return absl::ResourceExhaustedError(absl::StrCat("output '", spec.name, "' got no memory"));
      RETURN_IF_ERROR(Within(absl::StrCat("output '", spec.name, "'"), CheckDevice(given.device)));
      given.shape = wanted.shape;
      given.ndim = wanted.ndim;
      return boundary::ViewOf(given);
    };
    return runner_->RunInto(inputs_.views, source, stream);
  }

  absl::Status Define(const std::string& name, cinn_like_function function, void* user) {
    const std::lock_guard lock(mutex_);
    return runner_->Define(name, [=](auto operands, auto results) {
      std::vector<cinn_like_tensor> all;
      for (const auto& views : {operands, results})
        std::ranges::transform(views, std::back_inserter(all), Described);
      const auto count = static_cast<int32_t>(operands.size());
      const int32_t failure = function(user, all.data(), count, all.data() + count,
                                       static_cast<int32_t>(results.size()));
      return failure == 0 ? absl::OkStatus()
                          : BadInput("the function '", name, "' has returned ", failure);
    });
  }

  absl::Status Wait() {
    const std::lock_guard lock(mutex_);
    return runner_->Wait();
  }

  absl::Status Poll() {
    const std::lock_guard lock(mutex_);
    return runner_->Poll();
  }

 private:
  // The inputs or the outputs. The views are kept so that a run does not allocate them.
  struct Side {
    absl::Status CheckCount(const cinn_like_tensor* tensors, int count) const {
      if (count == std::ssize(names) && (count == 0 || tensors != nullptr)) return absl::OkStatus();
      return BadInput("the model has ", names.size(), " ", role, "s, but ",
                      tensors != nullptr ? count : 0, " are given");
    }

    absl::string_view role;
    std::vector<std::string> names;
    std::vector<TensorView> views;
  };

  absl::Status OpenDriver(const cinn_like_program& program, int threads) {
    const std::optional<Gpu> for_gpu = FirstGpuOf(program.programs);
    if (device_ == Device::kSimulator) {
      ASSIGN_OR_RETURN(driver_, OpenSimulatedCard(for_gpu.value_or(H100())));
      return absl::OkStatus();
    }
    if (device_ == Device::kCuda || (device_ == Device::kAuto && for_gpu)) {
      absl::StatusOr<std::unique_ptr<Driver>> gpu = boundary::OpenGpu(gpu_);
      if (device_ == Device::kCuda || !HasCpuCode(program.programs) ||
          (gpu.ok() ? ChooseProgram(program.programs, **gpu).ok()
                    : !boundary::FallsBackAfter(device_, gpu.status()))) {
        device_ = Device::kCuda;
        ASSIGN_OR_RETURN(driver_, std::move(gpu));
        return absl::OkStatus();
      }
    }
    device_ = Device::kCpu;
    ASSIGN_OR_RETURN(driver_, OpenCpuDriver(threads));
    return absl::OkStatus();
  }

  absl::Status CheckDevice(cinn_like_device device) const {
    if (device.device_type == CINN_LIKE_CPU) return absl::OkStatus();
    if (device.device_type != CINN_LIKE_CUDA)
      return BadInput("its device type, ", device.device_type, ", is neither CPU nor CUDA");
    if (device_ == Device::kCuda && device.device_id == gpu_) return absl::OkStatus();
    return BadInput("it is on GPU ", device.device_id, ", but the session is on ",
                    device_ == Device::kCuda  ? absl::StrCat("GPU ", gpu_)
                    : device_ == Device::kCpu ? "the CPU"
                                              : "the simulator");
  }

  absl::Status View(const cinn_like_tensor* tensors, int count, bool has_data, Side& side) const {
    RETURN_IF_ERROR(side.CheckCount(tensors, count));
    side.views.clear();
    for (int i = 0; i < count; ++i) {
      const absl::StatusOr<TensorView> view = boundary::ViewOf(tensors[i]);
      const absl::Status status =
          view.ok() && has_data ? CheckDevice(tensors[i].device) : view.status();
      if (!status.ok()) return Within(absl::StrCat(side.role, " '", side.names[i], "'"), status);
      side.views.push_back(*view);
    }
    return absl::OkStatus();
  }

  std::mutex mutex_;
  // Not kAuto once the session is open.
  Device device_ = Device::kAuto;
  int gpu_ = 0;
  std::unique_ptr<Driver> driver_;
  std::unique_ptr<Runner> runner_;
  Side inputs_ = {"input"};
  Side outputs_ = {"output"};
};

}  // namespace
}  // namespace cinn_like

using cinn_like::boundary::Guard;
using cinn_like::boundary::Require;

struct cinn_like_session : cinn_like::Session {};

cinn_like_status cinn_like_session_create(const cinn_like_program* program,
                                          const char* const* flags, cinn_like_session** session) {
  return Guard([&] {
    RETURN_IF_ERROR(Require("session", static_cast<void*>(session)));
    *session = nullptr;
    RETURN_IF_ERROR(Require("program", program));
    auto created = std::make_unique<cinn_like_session>();
    RETURN_IF_ERROR(created->Open(*program, flags));
    *session = created.release();
    return absl::OkStatus();
  });
}

void cinn_like_session_free(cinn_like_session* session) {
  if (cinn_like::ForkedInMidCall()) return;
  const cinn_like::ForkDeferred deferred;
  delete session;
}

cinn_like_status cinn_like_output_shapes(cinn_like_session* session, const cinn_like_tensor* inputs,
                                         int32_t input_count, cinn_like_tensor* outputs,
                                         int32_t output_count) {
  return Guard([&] {
    RETURN_IF_ERROR(Require("session", session));
    return session->OutputShapes(inputs, input_count, outputs, output_count);
  });
}

cinn_like_status cinn_like_run(cinn_like_session* session, const cinn_like_tensor* inputs,
                               int32_t input_count, const cinn_like_tensor* outputs,
                               int32_t output_count, void* stream) {
  return Guard([&] {
    RETURN_IF_ERROR(Require("session", session));
    return session->Run(inputs, input_count, outputs, output_count, stream);
  });
}

cinn_like_status cinn_like_run_allocating(cinn_like_session* session,
                                          const cinn_like_tensor* inputs, int32_t input_count,
                                          cinn_like_allocator allocate, void* user, void* stream) {
  return Guard([&] {
    RETURN_IF_ERROR(Require("session", session));
    RETURN_IF_ERROR(Require("allocate", reinterpret_cast<void*>(allocate)));
    return session->RunAllocating(inputs, input_count, allocate, user, stream);
  });
}

cinn_like_status cinn_like_define(cinn_like_session* session, const char* name,
                                  cinn_like_function function, void* user) {
  return Guard([&] {
    RETURN_IF_ERROR(Require("session", session));
    RETURN_IF_ERROR(Require("name", name));
    RETURN_IF_ERROR(Require("function", reinterpret_cast<void*>(function)));
    return session->Define(name, function, user);
  });
}

cinn_like_status cinn_like_workspace_bytes(cinn_like_session* session,
                                           const cinn_like_tensor* inputs, int32_t input_count,
                                           int64_t* bytes) {
  return Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(Require("session", session));
    RETURN_IF_ERROR(Require("bytes", bytes));
    ASSIGN_OR_RETURN(*bytes, session->WorkspaceBytes(inputs, input_count));
    return absl::OkStatus();
  });
}

cinn_like_status cinn_like_run_with_workspace(cinn_like_session* session,
                                              const cinn_like_tensor* inputs, int32_t input_count,
                                              const cinn_like_tensor* outputs, int32_t output_count,
                                              void* stream, void* workspace,
                                              int64_t workspace_bytes) {
  return Guard([&] {
    RETURN_IF_ERROR(Require("session", session));
    return session->Run(inputs, input_count, outputs, output_count, stream,
                        cinn_like::Workspace{workspace, workspace_bytes});
  });
}

cinn_like_status cinn_like_wait(cinn_like_session* session) {
  return Guard([&] {
    RETURN_IF_ERROR(Require("session", session));
    return session->Wait();
  });
}

cinn_like_status cinn_like_poll(cinn_like_session* session) {
  return Guard([&] {
    RETURN_IF_ERROR(Require("session", session));
    return session->Poll();
  });
}
