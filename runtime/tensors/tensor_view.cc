#include "runtime/tensors/tensor_view.h"

#include <algorithm>

namespace cinn_like {

absl::Status CheckViews(absl::string_view role, absl::Span<const TensorSpec> specs,
                        absl::Span<const TensorView> views) {
  if (views.size() != specs.size()) {
    return BadInput("the model has ", specs.size(), " ", role, "s, but ", views.size(),
                    " are given");
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    const TensorSpec& spec = specs[i];
    const TensorView& view = views[i];
    const auto wrong = [&](const auto&... cause) {
      return BadInput(role, " '", spec.name, "' ", cause...);
    };
    if (view.dtype != spec.dtype || view.shape != absl::MakeConstSpan(spec.shape)) {
      const TensorSpec given = {"", view.dtype, {view.shape.begin(), view.shape.end()}};
      return wrong("is ", given.TypeString(), ", but must be ", spec.TypeString());
    }
    if (spec.byte_size() == 0) continue;
    if (view.data == nullptr) return wrong("has no data");
    if (!view.on_host && !view.is_aligned()) {
      return wrong("is not aligned to ", TensorView::kAlignment, " bytes");
    }
  }
  return absl::OkStatus();
}

bool IsOverwritten(const Layout& layout, int input, const TensorView& view,
                   absl::Span<const TensorView> outputs) {
  const int output = layout.overwriters[input];
  return output >= 0 && outputs[output].data == view.data &&
         outputs[output].on_host == view.on_host;
}

absl::Status OverlapCheck::operator()(const Layout& layout, absl::Span<const TensorView> inputs,
                                      absl::Span<const TensorView> outputs) {
  const int first_output = layout.numbers.output(0);
  intervals_.clear();
  for (int buffer = 0; buffer < inputs.size() + outputs.size(); ++buffer) {
    const bool is_input = buffer < first_output;
    const TensorView& view = is_input ? inputs[buffer] : outputs[buffer - first_output];
    const int64_t bytes = layout.buffer_bytes[buffer];
    // An input on the host is copied before any output that it overlaps is written.
    if (is_input && (view.on_host || IsOverwritten(layout, buffer, view, outputs))) continue;
    if (bytes > 0) intervals_.push_back({view.address(), view.address() + bytes, buffer});
  }
  std::ranges::sort(intervals_, {}, &Interval::begin);
  // Until there is an overlap, whatever overlaps an earlier interval overlaps the one that ends
  // last.
  const Interval* last = nullptr;
  for (const Interval& interval : intervals_) {
    if (last != nullptr && interval.begin < last->end) {
      const auto [other, output] = std::minmax(interval.buffer, last->buffer);
      if (output >= first_output) {
        return BadInput("output '", layout.NameOf(output), "' shares memory with '",
                        layout.NameOf(other), "'");
      }
    }
    if (last == nullptr || interval.end > last->end) last = &interval;
  }
  return absl::OkStatus();
}

}  // namespace cinn_like
