#include "runtime/program/signature.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_join.h"
#include "proto/program.pb.h"
#include "runtime/program/size_checks.h"

namespace cinn_like {
namespace {

using proto::Formula;

// The dimensions' values so far, and where each came from.
class Solver {
 public:
  Solver(const proto::Program& program, absl::Span<const TensorSpec> given)
      : program_(program),
        given_(given),
        values_(program.dimensions_size()),
        sources_(program.dimensions_size()) {}

  absl::Status Fix(const NamedSizes& fixed) {
    const auto& dimensions = program_.dimensions();
    for (const auto& [name, size] : fixed) {
      const auto found = std::ranges::find(dimensions, name, &proto::Dimension::name);
      if (found != dimensions.end()) {
        values_[found - dimensions.begin()] = size;
        continue;
      }
      const auto append_name = [](std::string* text, const proto::Dimension& dimension) {
        text->append(dimension.name());
      };
      return BadInput("no dimension is named '", name, "'; the program's open dimensions are: ",
                      dimensions.empty() ? "none" : absl::StrJoin(dimensions, ", ", append_name));
    }
    return absl::OkStatus();
  }

  void TakeTypical() {
    std::vector<bool> free;
    for (int i = 0; i < values_.size(); ++i) {
      free.push_back(!values_[i]);
      if (!values_[i]) values_[i] = program_.dimensions(i).typical();
    }
    if (program_.size_checks_size() > 0)
      values_ = MovedToFit(program_, Sizes(program_, values_), free);
  }

  absl::Status CheckRanks() const {
    for (int input = 0; input < given_.size(); ++input) {
      if (given_[input].shape.size() != program_.inputs(input).shape_size()) {
        return Mismatch(input, "the rank differs");
      }
    }
    return absl::OkStatus();
  }

  // Solves each axis that is linear in one unknown. Returns whether that gave any dimension a
  // value.
  bool SolveAxes() {
    if (IsComplete()) return false;
    const Sizes known(program_, values_);
    bool progress = false;
    for (int input = 0; input < given_.size(); ++input) {
      for (int axis = 0; axis < given_[input].shape.size(); ++axis) {
        progress |= SolveAxis(known, {input, axis});
      }
    }
    return progress;
  }

  absl::StatusOr<Sizes> Finish() const {
    for (int i = 0; i < values_.size(); ++i) RETURN_IF_ERROR(CheckLimits(i));
    Sizes sizes(program_, values_);
    for (int input = 0; input < given_.size(); ++input) {
      for (int axis = 0; axis < given_[input].shape.size(); ++axis) {
        const std::optional<int64_t> expected = sizes.Find(program_.inputs(input).shape(axis));
        if (expected == given_[input].shape[axis] || (!expected && !IsComplete())) continue;
        return WrongExtent({input, axis}, expected);
      }
    }
    for (int i = 0; i < values_.size(); ++i) {
      if (values_[i] || program_.dimensions(i).computed()) continue;
      return BadInput("the inputs' shapes do not decide the dimension '",
                      program_.dimensions(i).name(), "': give it a size by name");
    }
    return sizes;
  }

 private:
  struct Axis {
    int input;
    int axis;
  };

  bool IsComplete() const {
    for (int i = 0; i < values_.size(); ++i) {
      if (!values_[i] && !program_.dimensions(i).computed()) return false;
    }
    return true;
  }

  // Undoes one operation at a time. A quotient is rounded, so that Finish finds the mismatch.
  bool SolveAxis(const Sizes& known, Axis source) {
    const proto::Size* unknown = &program_.inputs(source.input).shape(source.axis);
    int64_t value = given_[source.input].shape[source.axis];
    while (unknown->formula() != 0 && !__builtin_sub_overflow(value, unknown->constant(), &value)) {
      const Formula& formula = program_.formulas(unknown->formula() - 1);
      if (formula.op() == Formula::DIMENSION) {
        if (values_[formula.dimension()]) return false;
        values_[formula.dimension()] = value;
        sources_[formula.dimension()] = source;
        return true;
      }
      const std::optional<int64_t> a = known.Find(formula.a()), b = known.Find(formula.b());
      if (a.has_value() == b.has_value()) return false;
      const int64_t other = a.value_or(b.value_or(0));
      unknown = a ? &formula.b() : &formula.a();
      if (formula.op() == Formula::MULTIPLY && other != 0 && value != INT64_MIN) {
        value /= other;
      } else if (formula.op() != Formula::ADD || __builtin_sub_overflow(value, other, &value)) {
        return false;
      }
    }
    return false;
  }

  std::string Describe(int dimension) const {
    std::string text =
        absl::StrCat(program_.dimensions(dimension).name(), " is ", values_[dimension].value_or(0));
    if (const std::optional<Axis> source = sources_[dimension]) {
      absl::StrAppend(&text, " by axis ", source->axis, " of input '",
                      program_.inputs(source->input).name(), "'");
    }
    return text;
  }

  absl::Status CheckLimits(int index) const {
    const proto::Dimension& dimension = program_.dimensions(index);
    const int64_t value = values_[index].value_or(dimension.typical());
    const auto refuse = [&](const std::string& node, const auto&... rule) {
      return BadInput(Describe(index), ", but must be ", rule...,
                      node.empty() ? "" : absl::StrCat(" for node '", node, "'"));
    };
    if (value < dimension.min() && dimension.min() > 0 && dimension.max() >= kMaxElements)
      return refuse(dimension.min_node(), "at least ", dimension.min());
    if (value < dimension.min() || value > dimension.max()) {
      return refuse(value < dimension.min() ? dimension.min_node() : dimension.max_node(), "from ",
                    dimension.min(), " to ", dimension.max());
    }
    if (value % dimension.divisor() == 0) return absl::OkStatus();
    return refuse(dimension.divisor_node(), "a multiple of ", dimension.divisor());
  }

  std::string NodeThatTied(Axis at) const {
    const proto::TensorSpec& input = program_.inputs(at.input);
    return at.axis < input.tied_by_size() ? input.tied_by(at.axis) : "";
  }

  absl::Status WrongExtent(Axis at, std::optional<int64_t> expected) const {
    const proto::TensorSpec& input = program_.inputs(at.input);
    std::string node = NodeThatTied(at);
    std::string causes;
    for (int dimension : DimensionsOf(program_, input.shape(at.axis))) {
      absl::StrAppend(&causes, "; ", Describe(dimension));
      if (node.empty() && sources_[dimension]) node = NodeThatTied(*sources_[dimension]);
    }
    if (node.empty() || !expected)
      return Mismatch(at.input, absl::StrCat("axis ", at.axis, " differs", causes));
    return BadInput("input '", input.name(), "' is ", given_[at.input].TypeString(), ", but node '",
                    node, "' needs size ", *expected, " on its axis ", at.axis, causes);
  }

  absl::Status Mismatch(int input, absl::string_view detail) const {
    const proto::TensorSpec& declared = program_.inputs(input);
    return BadInput("input '", declared.name(), "' is ", given_[input].TypeString(),
                    ", but the model takes ", TypeString(program_, declared), ": ", detail);
  }

  const proto::Program& program_;
  absl::Span<const TensorSpec> given_;
  std::vector<std::optional<int64_t>> values_;
  std::vector<std::optional<Axis>> sources_;
};

absl::StatusOr<std::vector<TensorSpec>> SpecsAt(
    const Sizes& sizes, absl::string_view role,
    const google::protobuf::RepeatedPtrField<proto::TensorSpec>& declared) {
  std::vector<TensorSpec> specs;
  for (const proto::TensorSpec& each : declared) {
    absl::StatusOr<TensorSpec> spec = SpecAt(sizes, each);
    if (!spec.ok()) return Within(absl::StrCat(role, " '", each.name(), "'"), spec.status());
    specs.push_back(*std::move(spec));
  }
  return specs;
}

}  // namespace

absl::StatusOr<TensorSpec> SpecAt(const Sizes& sizes, const proto::TensorSpec& declared) {
  TensorSpec spec = {declared.name(), ParseDType(declared.dtype()).value_or(kF32)};
  for (const proto::Size& size : declared.shape()) {
    ASSIGN_OR_RETURN(spec.shape.emplace_back(), sizes.Get("an extent", size, INT64_MIN, INT64_MAX));
  }
  RETURN_IF_ERROR(CountElements(spec.shape).status());
  return spec;
}

bool HasComputedShape(const proto::Program& program, const proto::TensorSpec& spec) {
  return std::ranges::any_of(spec.shape(), [&](const proto::Size& extent) {
    return std::ranges::any_of(DimensionsOf(program, extent),
                               [&](int i) { return program.dimensions(i).computed(); });
  });
}

absl::StatusOr<Sizes> TypicalSizes(const proto::Program& program, const NamedSizes& fixed) {
  Solver solver(program, {});
  RETURN_IF_ERROR(solver.Fix(fixed));
  solver.TakeTypical();
  return solver.Finish();
}

absl::StatusOr<Sizes> SizesForShapes(const proto::Program& program,
                                     absl::Span<const TensorSpec> given, const NamedSizes& fixed) {
  Solver solver(program, given);
  RETURN_IF_ERROR(solver.Fix(fixed));
  RETURN_IF_ERROR(solver.CheckRanks());
  while (solver.SolveAxes()) continue;
  ASSIGN_OR_RETURN(Sizes sizes, solver.Finish());
  RETURN_IF_ERROR(RunSizeChecks(program, sizes));
  return sizes;
}

absl::StatusOr<Sizes> SizesForInputs(const proto::Program& program, const NamedTensors& inputs,
                                     const NamedSizes& fixed) {
  for (const NamedTensor& input : inputs) {
    if (std::ranges::count(program.default_inputs(), input.name) == 0) continue;
    return BadInput("input '", input.name,
                    "' is compiled in with its default value; to give it, compile the model with "
                    "that name in --as_inputs");
  }
  std::vector<std::string> names;
  for (const proto::TensorSpec& input : program.inputs()) names.push_back(input.name());
  const auto type_of = [&](int i) { return TypeString(program, program.inputs(i)); };
  ASSIGN_OR_RETURN(const NamedTensors ordered, OrderInputs(names, type_of, inputs));
  std::vector<TensorSpec> given;
  for (const auto& [name, tensor] : ordered)
    given.push_back({name, tensor.dtype(), tensor.shape()});
  return SizesForShapes(program, given, fixed);
}

absl::StatusOr<std::vector<TensorSpec>> InputSpecs(const proto::Program& program,
                                                   const Sizes& sizes) {
  return SpecsAt(sizes, "input", program.inputs());
}

absl::StatusOr<std::vector<TensorSpec>> OutputSpecs(const proto::Program& program,
                                                    const Sizes& sizes) {
  return SpecsAt(sizes, "output", program.outputs());
}

std::string TypeString(const proto::Program& program, const proto::TensorSpec& spec) {
  std::vector<std::string> extents;
  for (const proto::Size& size : spec.shape()) extents.push_back(ToString(program, size));
  return absl::StrCat(spec.dtype(), "[", absl::StrJoin(extents, ", "), "]");
}

std::string ToString(const proto::Program& program, const Sizes& sizes) {
  std::vector<std::string> parts;
  parts.reserve(program.dimensions_size());
  for (int i = 0; i < program.dimensions_size(); ++i) {
    parts.push_back(
        absl::StrCat(program.dimensions(i).name(), " = ", sizes.dimensions()[i].value_or(0)));
  }
  return absl::StrJoin(parts, ", ");
}

}  // namespace cinn_like
