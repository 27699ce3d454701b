#include "cinn_like/api/program.h"

#include <algorithm>
#include <utility>

#include "cinn_like/api/boundary.h"
#include "runtime/program/program_file.h"
#include "runtime/program/signature.h"
#include "runtime/program/size_checks.h"
#include "runtime/program/sizes.h"

using cinn_like::boundary::GivenBytes;
using cinn_like::boundary::Guard;
using cinn_like::boundary::MakeProgram;
using cinn_like::boundary::Require;

namespace {

const cinn_like_spec* SpecAt(const std::deque<cinn_like_program::Spec>& specs, int32_t index) {
  return index >= 0 && index < std::ssize(specs) ? &specs[index].exposed : nullptr;
}

// Whether the inputs' shapes say nothing of how long it may run.
bool HasOpenLoop(const cinn_like::proto::Program& code,
                 const cinn_like::proto::Flow::Block& block) {
  constexpr int64_t kManyTrips = 1 << 16;
  for (const cinn_like::proto::Flow::Action& action : block.actions()) {
    if (action.has_condition() || action.trips().constant() > kManyTrips) return true;
    for (int dimension : cinn_like::DimensionsOf(code, action.trips())) {
      if (code.dimensions(dimension).computed()) return true;
    }
    for (const cinn_like::proto::Flow::Block& body : action.bodies()) {
      if (HasOpenLoop(code, body)) return true;
    }
  }
  return false;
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

cinn_like_status cinn_like::boundary::MakeProgram(const char* path, cinn_like_program** program,
                                                  ProgramSource read) {
  return Guard([&]() -> absl::Status {
    RETURN_IF_ERROR(Require("program", static_cast<void*>(program)));
    *program = nullptr;
    RETURN_IF_ERROR(Require("path", path));
    ASSIGN_OR_RETURN(std::vector<cinn_like::Program> programs, read());
    *program = new cinn_like_program(std::move(programs));
    return absl::OkStatus();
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
  if (program == nullptr) return 0;
  const cinn_like::proto::Program& code = program->programs.front().code;
  return HasOpenLoop(code, code.flow().root()) ? 1 : 0;
}
