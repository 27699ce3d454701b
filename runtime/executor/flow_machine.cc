#include "runtime/executor/flow_machine.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "hlir/cancellation.h"
#include "runtime/program/program.h"
#include "runtime/program/size_checks.h"

namespace cinn_like {

TensorView DeviceTensor::view() const {
  return {spec.dtype, spec.shape, reinterpret_cast<void*>(*address)};  // NOLINT(*-int-to-ptr)
}

FlowMachine::FlowMachine(const Program& program, Driver* driver)
    : driver_(driver), code_(program.code), pool_(driver) {
  code_.clear_report();
  code_.mutable_flow()->mutable_parts()->DeleteSubrange(0, code_.flow().parts_size());
  absl::flat_hash_map<int, const Action*> uses;
  FindDeaths(code_.flow().root(), uses, nullptr);
}

// `uses` has the latest action that reads each value, or that holds one which does.
void FlowMachine::FindDeaths(const proto::Flow::Block& block,
                             absl::flat_hash_map<int, const Action*>& uses, const Action* outer) {
  absl::flat_hash_map<int, const Action*> own;
  std::vector<int> defined(block.parameters().begin(), block.parameters().end());
  for (const Action& action : block.actions()) {
    if (action.kind() == Action::CALL) functions_[action.text()];
    for (int value : action.operands()) own[value] = &action;
    for (const proto::Flow::Block& body : action.bodies()) FindDeaths(body, own, &action);
    for (int value : action.results()) own[defined.emplace_back(value)] = &action;
  }
  for (int value : block.results()) own[value] = nullptr;
  for (int value : defined) {
    if (const auto last = own.extract(value)) deaths_[last.mapped()].push_back(value);
  }
  for (const auto& [value, action] : own) uses[value] = outer;
}

absl::Status FlowMachine::Load(const Program& program, int reserved_sms) {
  int steps = 0;
  for (const Program& own : PartsOf(program)) {
    Part& part = parts_.emplace_back();
    ASSIGN_OR_RETURN(part.executor, Executor::Create(own, driver_, {}, reserved_sms));
    part.first_step = std::exchange(steps, steps + own.code.steps_size());
    for (const proto::Dimension& dimension : own.code.dimensions()) {
      const auto found =
          std::ranges::find(code_.dimensions(), dimension.name(), &proto::Dimension::name);
      if (found == code_.dimensions().end())
        return BadInput("nothing gives the dimension '", dimension.name(), "' a size");
      part.dimensions.push_back(static_cast<int>(found - code_.dimensions().begin()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<DeviceTensor> FlowMachine::Allocate(TensorSpec spec) {
  RETURN_IF_ERROR(CountElements(spec.shape).status());
  ASSIGN_OR_RETURN(TensorPool::Lease address, pool_.Take(spec.byte_size()));
  return DeviceTensor{std::move(spec), std::move(address)};
}

absl::StatusOr<DeviceTensors> FlowMachine::Run(DeviceTensors inputs, const Sizes& sizes,
                                               void* stream) {
  stream_ = stream;
  dimensions_ = sizes.dimensions();
  values_.resize(code_.flow().values());
  for (Part& part : parts_) part.has_run = false;
  const absl::Cleanup forget = [&] { values_.clear(); };
  absl::StatusOr<DeviceTensors> results = RunBlock(code_.flow().root(), std::move(inputs));
  // A kernel's fault may be the cause, and must not be left for the next run.
  if (!results.ok()) RETURN_IF_ERROR(Wait());
  return results;
}

absl::Status FlowMachine::Wait() {
  absl::Status status;
  for (Part& part : parts_) {
    if (std::exchange(part.is_awaited, false)) status.Update(part.executor->Wait());
  }
  return status;
}

absl::Status FlowMachine::Poll() {
  absl::Status status;
  for (Part& part : parts_) {
    if (part.is_awaited) status.Update(part.executor->Poll());
  }
  return status;
}

void FlowMachine::TrapOnFaults() {
  for (Part& part : parts_) part.executor->TrapOnFaults();
}

Layout FlowMachine::LastLaunches() const {
  Layout all;
  for (const Part& part : parts_) {
    if (!part.has_run) continue;
    const Layout& own = part.executor->layout();
    for (Layout::Pointer pointer : own.pointers) {
      pointer.launch += static_cast<int>(all.launches.size());
      pointer.buffer =
          pointer.buffer == own.numbers.status() ? all.numbers.status() : all.numbers.arena();
      all.pointers.push_back(pointer);
    }
    std::ranges::copy(own.launches, std::back_inserter(all.launches));
    for (const auto& [step, variant] : own.origins)
      all.origins.push_back({part.first_step + step, variant});
  }
  return all;
}

absl::StatusOr<DeviceTensors> FlowMachine::Find(const Numbers& numbers) const {
  DeviceTensors tensors;
  tensors.reserve(numbers.size());
  for (int number : numbers) {
    if (tensors.emplace_back(values_[number]).address == nullptr)
      return BadInput("the program reads a value that it has not set");
  }
  return tensors;
}

absl::Status FlowMachine::Assign(const Numbers& numbers, DeviceTensors tensors,
                                 const Bindings& bindings) {
  if (numbers.size() != tensors.size()) return BadInput("the program's values differ in number");
  for (int i = 0; i < numbers.size(); ++i) values_[numbers[i]] = std::move(tensors[i]);
  for (const proto::Flow::Binding& binding : bindings) {
    const std::vector<int64_t>& shape = values_[binding.value()].spec.shape;
    RETURN_IF_ERROR(CheckRange("an axis", binding.index(), 0, std::ssize(shape) - 1));
    dimensions_[binding.dimension()] = shape[binding.index()];
  }
  return absl::OkStatus();
}

absl::StatusOr<DeviceTensors> FlowMachine::RunBlock(const proto::Flow::Block& block,
                                                    DeviceTensors arguments) {
  RETURN_IF_ERROR(Assign(block.parameters(), std::move(arguments), block.bindings()));
  for (const Action& action : block.actions()) {
    ASSIGN_OR_RETURN(DeviceTensors operands, Find(action.operands()));
    absl::StatusOr<DeviceTensors> results = Act(action, std::move(operands));
    if (!results.ok() && action.node().empty()) return results;
    if (!results.ok()) return Within(absl::StrCat("node '", action.node(), "'"), results.status());
    if (action.kind() != Action::READ_SIZES)
      RETURN_IF_ERROR(Assign(action.results(), *std::move(results), action.bindings()));
    if (const auto dead = deaths_.find(&action); dead != deaths_.end()) {
      for (int value : dead->second) values_[value].address.reset();
    }
  }
  return Find(block.results());
}

absl::StatusOr<DeviceTensors> FlowMachine::Act(const Action& action, DeviceTensors operands) {
  switch (action.kind()) {
    case Action::COMPUTE:
      return Compute(parts_[action.part()], operands);
    case Action::CHECK:
      RETURN_IF_ERROR(Check(action));
      return DeviceTensors();
    case Action::READ_SIZES:
      RETURN_IF_ERROR(ReadSizes(action, operands[0]));
      return DeviceTensors();
    case Action::BRANCH: {
      ASSIGN_OR_RETURN(const bool holds, IsTrue(operands[0]));
      return RunBlock(action.bodies(holds ? 0 : 1), {});
    }
    case Action::LOOP:
      return RunLoop(action, std::move(operands));
    case Action::CALL:
      return Call(action, operands);
    case Action::DRAW:
      return Draw();
    default:
      return BadInput(action.text());
  }
}

absl::StatusOr<DeviceTensors> FlowMachine::Compute(Part& part, const DeviceTensors& operands) {
  const auto size_of = [&](int dimension) { return dimensions_[dimension].value_or(-1); };
  if (!part.sizes || !std::ranges::equal(*part.sizes, part.dimensions, {}, {}, size_of)) {
    part.sizes.reset();
    NamedSizes named;
    std::vector<int64_t> sizes;
    for (int dimension : part.dimensions)
      named[code_.dimensions(dimension).name()] = sizes.emplace_back(size_of(dimension));
    RETURN_IF_ERROR(part.executor->FixDimensions(std::move(named)));
    part.sizes = std::move(sizes);
  }
  Executor& executor = *part.executor;
  absl::InlinedVector<TensorView, 8> inputs, outputs;
  for (const DeviceTensor& operand : operands) inputs.push_back(operand.view());
  DeviceTensors results;
  results.reserve(executor.outputs().size());
  for (const TensorSpec& spec : executor.outputs()) {
    ASSIGN_OR_RETURN(results.emplace_back(), Allocate({"", spec.dtype, spec.shape}));
    outputs.push_back(results.back().view());
  }
  // All parts share their scratch memory.
  ASSIGN_OR_RETURN(const int64_t bytes, executor.WorkspaceBytesFor(inputs));
  ASSIGN_OR_RETURN(const DeviceTensor scratch, Allocate({"", kU8, {bytes}}));
  part.has_run = part.is_awaited = true;
  RETURN_IF_ERROR(executor.RunOn(inputs, outputs, stream_, Workspace{scratch.view().data, bytes}));
  return results;
}

absl::Status FlowMachine::Check(const Action& action) const {
  const Sizes sizes(code_, dimensions_);
  for (const proto::SizeCheck& check : action.checks()) {
    if (sizes.Find(check.slack()).value_or(-1) >= 0) continue;
    std::string causes;
    for (int i : DimensionsOf(code_, check.slack())) {
      absl::StrAppend(&causes, causes.empty() ? " where " : " and ", code_.dimensions(i).name(),
                      " is ", dimensions_[i].value_or(0));
    }
    return BadInput("node '", check.node(), "': its operands' sizes do not fit", causes);
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> FlowMachine::Download(const DeviceTensor& tensor) {
  RETURN_IF_ERROR(Wait());
  ASSIGN_OR_RETURN(Tensor copy, AllocateTensor(tensor.spec.dtype, tensor.spec.shape));
  if (copy.size() > 0)
    RETURN_IF_ERROR(driver_->Download(copy.data(), *tensor.address, copy.byte_size()));
  return copy;
}

absl::StatusOr<bool> FlowMachine::IsTrue(const DeviceTensor& condition) {
  if (condition.spec.byte_size() != 1) return BadInput("its condition is not one bool");
  ASSIGN_OR_RETURN(const Tensor value, Download(condition));
  return value.data()[0] != 0;
}

absl::Status FlowMachine::ReadSizes(const Action& action, const DeviceTensor& sizes) {
  ASSIGN_OR_RETURN(const Tensor read, Download(sizes));
  for (const proto::Flow::Binding& binding : action.bindings()) {
    RETURN_IF_ERROR(CheckRange("a position", binding.index(), 0, read.size() - 1));
    const proto::Dimension& dimension = code_.dimensions(binding.dimension());
    const int64_t size = read.Get(binding.index()).ToInt();
    RETURN_IF_ERROR(CheckComputedSize(size, dimension.min(), dimension.max()));
    dimensions_[binding.dimension()] = size;
  }
  return absl::OkStatus();
}

absl::StatusOr<DeviceTensors> FlowMachine::Draw() {
  // A kernel may still be using the memory that the pool gives next.
  RETURN_IF_ERROR(Wait());
  ASSIGN_OR_RETURN(const DeviceTensor count, Allocate({"", kI64, {}}));
  RETURN_IF_ERROR(driver_->Upload(*count.address, &draws_, sizeof(draws_)));
  ++draws_;
  return DeviceTensors{count};
}

absl::StatusOr<DeviceTensors> FlowMachine::RunLoop(const Action& loop, DeviceTensors carried) {
  int64_t most = INT64_MAX;
  if (loop.has_trips()) {
    ASSIGN_OR_RETURN(most,
                     Sizes(code_, dimensions_).Get("its count", loop.trips(), INT64_MIN, most));
  }
  const size_t count = carried.size();
  DeviceTensors stacks(loop.results_size() - count);
  std::vector<int64_t> rooms(stacks.size());
  for (int64_t trip = 0; trip < most; ++trip) {
    if (IsCancelled()) return absl::CancelledError("the run was cancelled");
    if (loop.has_condition()) {
      ASSIGN_OR_RETURN(const bool holds, IsTrue(carried[0]));
      if (!holds) break;
    }
    ASSIGN_OR_RETURN(carried, RunBlock(loop.bodies(0), std::move(carried)));
    for (size_t i = 0; i < stacks.size(); ++i) {
      const int64_t room = loop.has_condition() ? std::min(2 * trip + 16, most) : most;
      RETURN_IF_ERROR(Push(carried[count + i], stacks[i], rooms[i], room));
    }
    carried.resize(count);
  }
  for (DeviceTensor& stack : stacks) {
    if (stack.address == nullptr) {
      for (const proto::Flow::Binding& binding : loop.bindings())
        dimensions_[binding.dimension()] = 0;
      const proto::TensorSpec& type = loop.types(static_cast<int>(carried.size()));
      ASSIGN_OR_RETURN(TensorSpec spec, SpecAt(Sizes(code_, dimensions_), type));
      if (spec.byte_size() != 0) return BadInput("it has stacked nothing");
      ASSIGN_OR_RETURN(stack, Allocate(std::move(spec)));
    }
    carried.push_back(std::move(stack));
  }
  return carried;
}

absl::Status FlowMachine::Push(const DeviceTensor& item, DeviceTensor& stack, int64_t& room,
                               int64_t new_room) {
  std::vector<int64_t>& shape = stack.spec.shape;
  if (shape.empty()) {
    stack.spec = item.spec;
    shape.insert(shape.begin(), 0);
  }
  if (item.spec.dtype != stack.spec.dtype || absl::MakeSpan(shape).subspan(1) != item.spec.shape)
    return BadInput("it cannot stack ", item.spec.TypeString(), " on ", stack.spec.TypeString());
  const int64_t used = stack.spec.byte_size();
  if (shape[0] == room) {
    TensorSpec spec = stack.spec;
    spec.shape[0] = room = new_room;
    ASSIGN_OR_RETURN(const DeviceTensor larger, Allocate(std::move(spec)));
    if (used > 0)
      RETURN_IF_ERROR(driver_->CopyOn(stream_, *larger.address, {*stack.address, used}));
    stack.address = larger.address;
  }
  ++shape[0];
  const int64_t bytes = item.spec.byte_size();
  if (bytes == 0) return absl::OkStatus();
  return driver_->CopyOn(stream_, *stack.address + used, {*item.address, bytes});
}

absl::StatusOr<DeviceTensors> FlowMachine::Call(const Action& call, const DeviceTensors& operands) {
  const Runner::Function& function = functions_.at(call.text());
  if (!function) return BadInput("the session has been given no function '", call.text(), "'");
  RETURN_IF_ERROR(Wait());
  DeviceTensors all = operands;
  const Sizes sizes(code_, dimensions_);
  for (const proto::TensorSpec& type : call.types()) {
    ASSIGN_OR_RETURN(TensorSpec spec, SpecAt(sizes, type));
    ASSIGN_OR_RETURN(all.emplace_back(), Allocate(std::move(spec)));
  }
  std::vector<Tensor> copies(all.size());
  std::vector<TensorView> views;
  for (size_t i = 0; i < all.size(); ++i) {
    views.push_back(all[i].view());
    views[i].on_host = true;
    if (driver_->shares_host_memory()) continue;
    ASSIGN_OR_RETURN(copies[i], i < operands.size()
                                    ? Download(all[i])
                                    : AllocateTensor(all[i].spec.dtype, all[i].spec.shape));
    views[i].data = copies[i].data();
  }
  const absl::Span<const TensorView> both = views;
  RETURN_IF_ERROR(function(both.first(operands.size()), both.subspan(operands.size())));
  for (size_t i = operands.size(); i < all.size(); ++i) {
    if (copies[i].size() > 0)
      RETURN_IF_ERROR(driver_->Upload(*all[i].address, copies[i].data(), copies[i].byte_size()));
  }
  all.erase(all.begin(), all.begin() + std::ssize(operands));
  return all;
}

}  // namespace cinn_like
