#include "runtime/executor/layout.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "proto/program.pb.h"
#include "runtime/program/signature.h"
#include "runtime/program/size_checks.h"

namespace cinn_like {
namespace {

// A tensor copy takes signed 32-bit coordinates.
constexpr int64_t kMaxMapExtent = int64_t{1} << 31;

using proto::Argument;

// Far beyond any device, and small enough that sums of sizes cannot overflow.
constexpr int64_t kMaxBytes = kMaxElements * 8;
constexpr int64_t kMaxInt = std::numeric_limits<int32_t>::max();
constexpr int64_t kSliceAlignment = 256;

__extension__ using Wide = __int128;

class LayoutBuilder {
 public:
  LayoutBuilder(const proto::Program& program, const Sizes& sizes)
      : program_(program), sizes_(sizes) {}

  absl::StatusOr<Layout> Build(absl::Span<const int64_t> constant_bytes) {
    RETURN_IF_ERROR(SizeBuffers(constant_bytes));
    for (int step = 0; step < program_.steps_size(); ++step) {
      if (const absl::Status added = AddStep(step); !added.ok()) {
        return Within(absl::StrCat("step ", step), added);
      }
    }
    return std::move(layout_);
  }

 private:
  // A part of a buffer.
  struct Region {
    int buffer;
    int64_t start;
    int64_t bytes;
  };

  absl::Status SizeBuffers(absl::Span<const int64_t> constant_bytes) {
    ASSIGN_OR_RETURN(layout_.inputs, InputSpecs(program_, sizes_));
    ASSIGN_OR_RETURN(layout_.outputs, OutputSpecs(program_, sizes_));
    layout_.numbers = {program_.inputs_size(), program_.outputs_size(),
                       static_cast<int>(constant_bytes.size())};
    std::vector<int64_t>& bytes = layout_.buffer_bytes;
    for (const TensorSpec& input : layout_.inputs) bytes.push_back(input.byte_size());
    for (const TensorSpec& output : layout_.outputs) bytes.push_back(output.byte_size());
    layout_.overwriters.assign(program_.inputs_size(), -1);
    for (int output = 0; output < program_.outputs_size(); ++output) {
      const int input = program_.outputs(output).in_place_of() - 1;
      if (input >= 0 && bytes[input] == bytes[layout_.numbers.output(output)])
        layout_.overwriters[input] = output;
      if (!program_.outputs(output).starts_as_input()) continue;
      if (input < 0 || layout_.overwriters[input] != output ||
          std::ranges::count(layout_.updated_inputs, input) > 0)
        return BadInput("output '", layout_.outputs[output].name, "' has no input to start as");
      layout_.updated_inputs.push_back(input);
    }
    bytes.insert(bytes.end(), constant_bytes.begin(), constant_bytes.end());
    ASSIGN_OR_RETURN(const int64_t arena, PlaceSlices());
    ASSIGN_OR_RETURN(const int64_t counters,
                     sizes_.Get("the counters' size", program_.counter_bytes(), 0, kMaxElements));
    bytes.insert(bytes.end(), {arena, counters, sizeof(uint32_t)});
    return absl::OkStatus();
  }

  // Returns the arena's size.
  absl::StatusOr<int64_t> PlaceSlices() {
    int64_t total = 0;
    for (const proto::Slice& slice : program_.arena()) {
      ASSIGN_OR_RETURN(int64_t start, sizes_.Get("a slice's offset", slice.offset(), 0, kMaxBytes));
      ASSIGN_OR_RETURN(const int64_t bytes,
                       sizes_.Get("a slice's size", slice.bytes(), 0, kMaxBytes));
      for (const int earlier : slice.after()) {
        const int64_t end = slices_[earlier].start + slices_[earlier].bytes;
        start = std::max(start, (end + kSliceAlignment - 1) / kSliceAlignment * kSliceAlignment);
      }
      slices_.push_back({layout_.numbers.arena(), start, bytes});
      total = std::max(total, start + bytes);
      RETURN_IF_ERROR(CheckRange("the arena's size", total, 0, kMaxBytes));
    }
    return total;
  }

  absl::StatusOr<bool> Applies(const proto::Launch& variant) const {
    for (const proto::Size& condition : variant.conditions()) {
      ASSIGN_OR_RETURN(const int64_t value,
                       sizes_.Get("a condition", condition, INT64_MIN, INT64_MAX));
      if (value < 0) return false;
    }
    return true;
  }

  absl::Status AddStep(int step) {
    const auto& variants = program_.steps(step).variants();
    int chosen = 0;
    for (; chosen + 1 < variants.size(); ++chosen) {
      ASSIGN_OR_RETURN(const bool applies, Applies(variants[chosen]));
      if (applies) break;
    }
    const proto::Launch& variant = variants[chosen];
    ASSIGN_OR_RETURN(const int64_t blocks,
                     sizes_.Get("the block count", variant.blocks(), 0, kMaxInt));
    if (blocks == 0) return absl::OkStatus();

    layout_.origins.push_back({step, chosen});
    KernelLaunch& launch =
        layout_.launches.emplace_back(KernelLaunch{.kernel = variant.kernel(),
                                                   .grid = {.x = blocks},
                                                   .block = {.x = variant.threads()},
                                                   .cluster = std::max(variant.cluster(), 1),
                                                   .cooperative = variant.cooperative()});
    if (blocks % launch.cluster != 0) {
      return BadInput("clusters of ", launch.cluster, " do not divide ", blocks, " blocks");
    }
    ASSIGN_OR_RETURN(launch.shared_bytes,
                     sizes_.Get("the shared memory", variant.shared_bytes(), 0, kMaxInt));
    launch.arguments.reserve(variant.arguments_size());
    for (int i = 0; i < variant.arguments_size(); ++i) {
      if (const absl::Status added = AddArgument(variant.arguments(i), launch); !added.ok()) {
        return Within(absl::StrCat("argument ", i), added);
      }
    }
    if (!variant.has_library()) return absl::OkStatus();
    return Within("the library call", AddLibraryCall(variant.library(), launch));
  }

  std::pair<Region, std::string> RegionOf(const Argument& argument) const {
    const BufferNumbers& numbers = layout_.numbers;
    const int index = argument.index();
    const auto whole = [&](int buffer) { return Region{buffer, 0, layout_.buffer_bytes[buffer]}; };
    switch (argument.space()) {
      case Argument::INPUT:
        return {whole(index), layout_.inputs[index].name};
      case Argument::OUTPUT:
        return {whole(numbers.output(index)), layout_.outputs[index].name};
      case Argument::CONSTANT:
        return {whole(numbers.constant(index)), absl::StrCat("constant ", index)};
      case Argument::ARENA:
        return {slices_[index], "arena"};
      case Argument::COUNTERS:
        return {whole(numbers.counters()), "counters"};
      default:
        return {whole(numbers.status()), "status"};
    }
  }

  absl::Status AddArgument(const Argument& argument, KernelLaunch& launch) {
    KernelArgument& added = launch.arguments.emplace_back();
    if (argument.space() == Argument::VALUE) {
      ASSIGN_OR_RETURN(added.bits, sizes_.Get("the value", argument.value(), INT64_MIN, INT64_MAX));
      return absl::OkStatus();
    }
    auto [region, name] = RegionOf(argument);
    ASSIGN_OR_RETURN(int64_t offset, sizes_.Get("the offset", argument.offset(), 0, region.bytes));
    ASSIGN_OR_RETURN(added.extent,
                     sizes_.Get("the size", argument.size(), 0, region.bytes - offset));
    offset += region.start;
    added.written = argument.written();
    added.name = std::move(name);
    if (offset > 0) absl::StrAppend(&added.name, "+", offset);
    layout_.pointers.push_back({static_cast<int>(layout_.launches.size()) - 1,
                                static_cast<int>(launch.arguments.size()) - 1, region.buffer,
                                offset});
    if (argument.has_tensor_map()) {
      ASSIGN_OR_RETURN(added.tensor_map, MapWithin(argument.tensor_map(), added.extent));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<TensorMap> MapWithin(const proto::TensorMap& stored, int64_t bytes) const {
    TensorMap map = {.element_bytes = stored.element_bytes(),
                     .box = {stored.box().begin(), stored.box().end()},
                     .swizzle_bytes = stored.swizzle_bytes()};
    ASSIGN_OR_RETURN(map.offset_bytes,
                     sizes_.Get("the map's offset", stored.offset_bytes(), 0, kMaxBytes));
    Wide end = map.offset_bytes + map.element_bytes;
    for (int axis = 0; axis < stored.extents_size(); ++axis) {
      int64_t stride = map.element_bytes;
      if (axis > 0) {
        ASSIGN_OR_RETURN(
            stride, sizes_.Get("a stride of the map", stored.stride_bytes(axis - 1), 0, kMaxBytes));
        map.stride_bytes.push_back(stride);
      }
      ASSIGN_OR_RETURN(const int64_t extent,
                       sizes_.Get("an extent of the map", stored.extents(axis), 0, kMaxMapExtent));
      map.extents.push_back(extent);
      end += Wide{extent - 1} * stride;
    }
    if (end > bytes && std::ranges::count(map.extents, 0) == 0) {
      return BadInput("the map reaches past its ", bytes, " bytes");
    }
    return map;
  }

  absl::Status AddLibraryCall(const proto::MatmulCall& stored, KernelLaunch& launch) const {
    MatmulCall call = {.dtype = ParseDType(stored.dtype()).value_or(kF32),
                       .tf32 = stored.tf32(),
                       .activation = static_cast<MatmulCall::Activation>(stored.activation())};
    ASSIGN_OR_RETURN(call.m, sizes_.Get("m", stored.m(), 0, kMaxElements));
    ASSIGN_OR_RETURN(call.n, sizes_.Get("n", stored.n(), 0, kMaxElements));
    ASSIGN_OR_RETURN(call.k, sizes_.Get("k", stored.k(), 0, kMaxElements));
    ASSIGN_OR_RETURN(call.batch, sizes_.Get("the batch", stored.batch(), 0, kMaxElements));
    // Libraries differ on empty products, so those are left to the kernel.
    if (std::min({call.m, call.n, call.k, call.batch}) == 0) return absl::OkStatus();

    const auto matrix = [&](absl::string_view name, const proto::Matrix& given, int64_t rows,
                            int64_t columns) -> absl::StatusOr<MatrixArgument> {
      MatrixArgument found = {.argument = given.argument(), .column_major = given.column_major()};
      ASSIGN_OR_RETURN(found.offset, sizes_.Get("an offset", given.offset(), 0, kMaxElements));
      ASSIGN_OR_RETURN(found.leading,
                       sizes_.Get("a leading dimension", given.leading(), 0, kMaxElements));
      ASSIGN_OR_RETURN(found.batch_stride,
                       sizes_.Get("a batch stride", given.batch_stride(), 0, kMaxElements));
      if (found.column_major) std::swap(rows, columns);
      const Wide end = found.offset + Wide{call.batch - 1} * found.batch_stride +
                       Wide{rows - 1} * found.leading + columns;
      const int64_t bytes = launch.arguments[found.argument].extent;
      if (end * SizeOf(call.dtype) > bytes)
        return BadInput(name, " reaches past its ", bytes, " bytes");
      return found;
    };
    ASSIGN_OR_RETURN(call.a, matrix("A", stored.a(), call.m, call.k));
    ASSIGN_OR_RETURN(call.b, matrix("B", stored.b(), call.k, call.n));
    ASSIGN_OR_RETURN(call.d, matrix("D", stored.d(), call.m, call.n));
    if (stored.has_c()) {
      ASSIGN_OR_RETURN(call.c, matrix("C", stored.c(), call.m, call.n));
    }
    if (stored.has_bias()) {
      ASSIGN_OR_RETURN(call.bias, matrix("the bias", stored.bias(), 1, call.n));
    }
    launch.library = call;
    return absl::OkStatus();
  }

  const proto::Program& program_;
  const Sizes& sizes_;
  std::vector<Region> slices_;
  Layout layout_;
};

}  // namespace

void Layout::Aim(absl::Span<const DeviceAddress> addresses, absl::Span<KernelLaunch> aimed) const {
  for (const auto& [launch, argument, buffer, offset] : pointers) {
    aimed[launch].arguments[argument].bits = addresses[buffer] + offset;
  }
}

absl::StatusOr<Layout> LayOut(const proto::Program& program,
                              absl::Span<const int64_t> constant_bytes, const Sizes& sizes) {
  RETURN_IF_ERROR(RunSizeChecks(program, sizes));
  absl::StatusOr<Layout> layout = LayoutBuilder(program, sizes).Build(constant_bytes);
  if (layout.ok() || program.dimensions().empty()) return layout;
  return Within(absl::StrCat("with ", ToString(program, sizes)), layout.status());
}

}  // namespace cinn_like
