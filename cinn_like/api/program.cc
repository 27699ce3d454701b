#include "cinn_like/api/program.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "cinn_like/api/boundary.h"
#include "cinn_like/compile_model.h"
#include "hlir/source_files.h"
#include "runtime/program/program_file.h"
#include "runtime/program/signature.h"
#include "runtime/program/sizes.h"

using cinn_like::Device;
using cinn_like::boundary::Guard;
using cinn_like::boundary::Require;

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

template <typename Read>
cinn_like_status MakeProgram(const char* path, cinn_like_program** program, const Read& read) {
  return Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(Require("program", static_cast<void*>(program)));
    *program = nullptr;
    RETURN_IF_ERROR(Require("path", path));
    ASSIGN_OR_RETURN(std::vector<cinn_like::Program> programs, read());
    *program = new cinn_like_program(std::move(programs));
    return absl::OkStatus();
  });
}

absl::StatusOr<absl::string_view> GivenBytes(const void* bytes, int64_t size) {
  RETURN_IF_ERROR(Require("bytes", bytes));
  if (size < 0) return cinn_like::BadInput("`size` is negative");
  return absl::string_view(static_cast<const char*>(bytes), size);
}

const cinn_like_spec* SpecAt(const std::deque<cinn_like_program::Spec>& specs, int32_t index) {
  return index >= 0 && index < std::ssize(specs) ? &specs[index].exposed : nullptr;
}

bool HasOpenLoop(const cinn_like::proto::Flow::Block& block) {
  return std::ranges::any_of(block.actions(), [](const cinn_like::proto::Flow::Action& action) {
    return action.has_condition() || std::ranges::any_of(action.bodies(), HasOpenLoop);
  });
}

const char* TextAt(const google::protobuf::RepeatedPtrField<std::string>& texts, int32_t index) {
  return index >= 0 && index < texts.size() ? texts[index].c_str() : nullptr;
}

}  // namespace

cinn_like_program::Spec::Spec(const cinn_like::proto::Program& code,
                              const cinn_like::proto::TensorSpec& declared) {
  for (const cinn_like::proto::Size& extent : declared.shape()) {
    shape.push_back(extent.formula() == 0 ? extent.constant() : -1);
    axes.push_back(cinn_like::ToString(code, extent));
  }
  for (const std::string& axis : axes) axis_pointers.push_back(axis.c_str());
  const cinn_like::DType type = cinn_like::ParseDType(declared.dtype()).value_or(cinn_like::kF32);
  exposed = {declared.name().c_str(),
             cinn_like::boundary::ToDLPack(type),
             declared.shape_size(),
             shape.data(),
             axis_pointers.data(),
             declared.in_place_of() - 1,
             cinn_like::HasComputedShape(code, declared) ? 1 : 0};
}

cinn_like_program::cinn_like_program(std::vector<cinn_like::Program> compiled)
    : programs(std::move(compiled)) {
  const cinn_like::proto::Program& code = programs.front().code;
  for (const cinn_like::proto::TensorSpec& input : code.inputs()) inputs.emplace_back(code, input);
  for (const cinn_like::proto::TensorSpec& output : code.outputs())
    outputs.emplace_back(code, output);
  // Each target has a plan of its own, and a session may take any.
  for (const cinn_like::Program& other : programs) {
    for (int i = 0; i < code.outputs_size(); ++i) {
      if (i >= other.code.outputs_size() ||
          other.code.outputs(i).in_place_of() != code.outputs(i).in_place_of())
        outputs[i].exposed.in_place_of = -1;
    }
  }
}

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

cinn_like_status cinn_like_load(const char* path, cinn_like_program** program) {
  return MakeProgram(path, program, [&] { return cinn_like::LoadPrograms(path); });
}

cinn_like_status cinn_like_save(const cinn_like_program* program, const char* path) {
  return Guard([&] {
    RETURN_IF_ERROR(Require("program", program));
    RETURN_IF_ERROR(Require("path", path));
    return cinn_like::SavePrograms(program->programs, path);
  });
}

cinn_like_status cinn_like_load_bytes(const void* bytes, int64_t size,
                                      cinn_like_program** program) {
  return MakeProgram("", program, [&]() -> absl::StatusOr<std::vector<cinn_like::Program>> {
    ASSIGN_OR_RETURN(const absl::string_view file, GivenBytes(bytes, size));
    return cinn_like::LoadProgramsFromMemory(file);
  });
}

cinn_like_status cinn_like_save_bytes(const cinn_like_program* program, void* bytes,
                                      int64_t capacity, int64_t* size) {
  return Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(Require("program", program));
    RETURN_IF_ERROR(Require("size", size));
    return cinn_like::SerializePrograms(
        program->programs, [&](absl::Span<const absl::string_view> parts) -> absl::Status {
          *size = 0;
          for (absl::string_view part : parts) *size += std::ssize(part);
          if (bytes == nullptr) return absl::OkStatus();
          if (capacity < *size)
            return cinn_like::BadInput("`capacity` is ", capacity, ", but the program takes ",
                                       *size);
          char* end = static_cast<char*>(bytes);
          for (absl::string_view part : parts) end = std::ranges::copy(part, end).out;
          return absl::OkStatus();
        });
  });
}

void cinn_like_program_free(cinn_like_program* program) { delete program; }

int32_t cinn_like_input_count(const cinn_like_program* program) {
  return program != nullptr ? static_cast<int32_t>(program->inputs.size()) : 0;
}

int32_t cinn_like_output_count(const cinn_like_program* program) {
  return program != nullptr ? static_cast<int32_t>(program->outputs.size()) : 0;
}

const cinn_like_spec* cinn_like_input(const cinn_like_program* program, int32_t index) {
  return program != nullptr ? SpecAt(program->inputs, index) : nullptr;
}

const cinn_like_spec* cinn_like_output(const cinn_like_program* program, int32_t index) {
  return program != nullptr ? SpecAt(program->outputs, index) : nullptr;
}

const char* cinn_like_default_input(const cinn_like_program* program, int32_t index) {
  return program != nullptr ? TextAt(program->programs.front().code.default_inputs(), index)
                            : nullptr;
}

const char* cinn_like_warning(const cinn_like_program* program, int32_t index) {
  return program != nullptr ? TextAt(program->programs.front().code.warnings(), index) : nullptr;
}

const char* cinn_like_launch_node(const cinn_like_program* program, int32_t launch, int32_t index) {
  if (program == nullptr) return nullptr;
  const auto& launches = program->programs.front().code.report().launches();
  return launch >= 0 && launch < launches.size() ? TextAt(launches[launch].ops(), index) : nullptr;
}

int32_t cinn_like_has_loops(const cinn_like_program* program) {
  return program != nullptr && HasOpenLoop(program->programs.front().code.flow().root()) ? 1 : 0;
}
