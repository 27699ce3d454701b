// Runs the actions of a program's Flow on tensors that are on the device.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/program.pb.h"
#include "runtime/executor/executor.h"
#include "runtime/executor/tensor_pool.h"

namespace cinn_like {

struct DeviceTensor {
  TensorView view() const;

  TensorSpec spec;
  // Null for a value that has not been set, or is dead.
  TensorPool::Lease address;
};
using DeviceTensors = std::vector<DeviceTensor>;

// It waits for the device only to read a size or a condition, or to call a function.
class FlowMachine {
 public:
  // The program has passed ValidateProgram.
  FlowMachine(const Program& program, Driver* driver);
  absl::Status Load(const Program& program, int reserved_sms);

  // Without its parts.
  const proto::Program& code() const { return code_; }
  absl::StatusOr<DeviceTensor> Allocate(TensorSpec spec);
  // Every function that it calls, by name. Each is null at first.
  std::map<std::string, Runner::Function>& functions() { return functions_; }

  // `sizes` has the dimensions that the inputs decide.
  absl::StatusOr<DeviceTensors> Run(DeviceTensors inputs, const Sizes& sizes, void* stream);
  // Frees the memory that the last run did not need.
  void Trim() { pool_.Trim(); }
  // For the parts that have run since the last call.
  absl::Status Wait();
  absl::Status Poll();
  void TrapOnFaults();
  // Of each part that took part in the last run, as it ran last.
  Layout LastLaunches() const;

 private:
  using Action = proto::Flow::Action;
  using Numbers = google::protobuf::RepeatedField<int32_t>;
  using Bindings = google::protobuf::RepeatedPtrField<proto::Flow::Binding>;

  struct Part {
    std::unique_ptr<Executor> executor;
    // Of its dimensions: their numbers in the whole, and the sizes that it is laid out for.
    std::vector<int> dimensions;
    std::optional<std::vector<int64_t>> sizes;
    // Among those of all parts.
    int first_step = 0;
    bool has_run = false;
    bool is_awaited = false;
  };

  void FindDeaths(const proto::Flow::Block& block, absl::flat_hash_map<int, const Action*>& uses,
                  const Action* outer);
  absl::StatusOr<DeviceTensors> RunBlock(const proto::Flow::Block& block, DeviceTensors arguments);
  absl::StatusOr<DeviceTensors> Act(const Action& action, DeviceTensors operands);
  absl::StatusOr<DeviceTensors> Find(const Numbers& numbers) const;
  absl::Status Assign(const Numbers& numbers, DeviceTensors tensors, const Bindings& bindings);

  absl::StatusOr<DeviceTensors> Compute(Part& part, const DeviceTensors& operands);
  absl::Status Check(const Action& action) const;
  absl::StatusOr<Tensor> Download(const DeviceTensor& tensor);
  absl::StatusOr<bool> IsTrue(const DeviceTensor& condition);
  absl::Status ReadSizes(const Action& action, const DeviceTensor& sizes);
  absl::StatusOr<DeviceTensors> Draw();
  absl::StatusOr<DeviceTensors> RunLoop(const Action& loop, DeviceTensors carried);
  // Adds `item` to `stack`, which has `room` for so many. If it is full, it gets `new_room`.
  absl::Status Push(const DeviceTensor& item, DeviceTensor& stack, int64_t& room, int64_t new_room);
  absl::StatusOr<DeviceTensors> Call(const Action& call, const DeviceTensors& operands);

  Driver* driver_;
  proto::Program code_;
  TensorPool pool_;
  std::vector<Part> parts_;
  std::map<std::string, Runner::Function> functions_;
  // The values that nothing reads after an action has ended.
  absl::flat_hash_map<const Action*, std::vector<int>> deaths_;

  // Of the run.
  void* stream_ = nullptr;
  int64_t draws_ = 0;
  DeviceTensors values_;
  std::vector<std::optional<int64_t>> dimensions_;
};

}  // namespace cinn_like
