#include "runtime/tensors/tensor_spec.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "runtime/system/host_capacity.h"

namespace cinn_like {
namespace {

template <typename Named>
std::vector<std::string> NamesOf(const Named& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.push_back(item.name);
  return names;
}

// Such as "'x', 'y'", cut short where there are many.
std::string QuotedNames(absl::Span<const std::string> items) {
  constexpr size_t kMostShown = 8;
  if (items.empty()) return "none";
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(items.size(), kMostShown); ++i) {
    names.push_back(absl::StrCat("'", items[i], "'"));
  }
  if (items.size() > kMostShown) {
    names.push_back(absl::StrCat("and ", items.size() - kMostShown, " more"));
  }
  return absl::StrJoin(names, ", ");
}

absl::StatusOr<Tensor> Conform(const TensorSpec& spec, const Tensor& tensor) {
  const auto mismatch = [&](const auto&... detail) {
    return BadInput("input '", spec.name, "' is ", tensor.TypeString(), ", but the model takes ",
                    spec.TypeString(), ": ", detail...);
  };
  if (tensor.dtype() != spec.dtype && tensor.dtype() != NumpyType(spec.dtype))
    return mismatch("the type differs");
  if (tensor.shape().size() != spec.shape.size()) return mismatch("the rank differs");
  for (size_t axis = 0; axis < spec.shape.size(); ++axis) {
    if (tensor.shape()[axis] != spec.shape[axis]) return mismatch("axis ", axis, " differs");
  }
  ASSIGN_OR_RETURN(const Tensor narrow, CastTensor(tensor, spec.dtype));
  for (int64_t i = 0; BitsOf(spec.dtype) == 4 && i < tensor.size(); ++i) {
    if (narrow.Get(i).ToInt() != tensor.Get(i).ToInt())
      return mismatch(tensor.Get(i).ToInt(), " does not fit");
  }
  return narrow;
}

}  // namespace

int64_t TensorSpec::byte_size() const { return CountElements(shape).value() * SizeOf(dtype); }

std::string TensorSpec::TypeString() const {
  return absl::StrCat(Name(dtype), "[", absl::StrJoin(shape, ", "), "]");
}

absl::StatusOr<Tensor> AllocateTensor(DType dtype, std::vector<int64_t> shape) {
  ASSIGN_OR_RETURN(const int64_t count, CountElements(shape));
  const int64_t bytes = count * SizeOf(dtype);
  const auto too_large = [bytes] {
    return absl::ResourceExhaustedError(
        absl::StrCat(bytes, " bytes are too many for this host's memory"));
  };
  if (bytes > HostMemoryBytes()) return too_large();
  try {
    return Tensor(dtype, std::move(shape));
  } catch (const std::bad_alloc&) {
    return too_large();
  }
}

absl::StatusOr<Tensor> CastTensor(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  ASSIGN_OR_RETURN(Tensor cast, AllocateTensor(dtype, tensor.shape()));
  if (tensor.dtype() == kBF16 && dtype == kF32) {
    // It is the upper half, and so a NaN keeps its bits.
    for (int64_t i = 0; i < tensor.size(); ++i)
      std::memcpy(cast.data() + 4 * i + 2, tensor.data() + 2 * i, 2);
  } else {
    for (int64_t i = 0; i < tensor.size(); ++i) cast.Set(i, tensor.Get(i).CastTo(dtype));
  }
  return cast;
}

absl::StatusOr<NamedTensors> OrderInputs(absl::Span<const std::string> names,
                                         absl::FunctionRef<std::string(int)> type_of,
                                         const NamedTensors& inputs) {
  absl::flat_hash_map<absl::string_view, const Tensor*> unmatched;
  for (const auto& [name, tensor] : inputs) {
    if (!unmatched.emplace(name, &tensor).second) {
      return BadInput("input '", name, "' is given twice");
    }
  }
  NamedTensors ordered;
  for (int i = 0; i < names.size(); ++i) {
    const auto given = unmatched.extract(names[i]);
    if (given.empty()) {
      return BadInput("input '", names[i], "' (", type_of(i),
                      ") is missing; given: ", QuotedNames(NamesOf(inputs)));
    }
    ordered.push_back({names[i], *given.mapped()});
  }
  for (const NamedTensor& input : inputs) {
    if (unmatched.contains(input.name)) {
      return BadInput("input '", input.name, "' is unknown; the model takes: ", QuotedNames(names));
    }
  }
  return ordered;
}

absl::StatusOr<NamedTensors> MatchInputs(absl::Span<const TensorSpec> specs,
                                         const NamedTensors& inputs) {
  const auto type_of = [&](int i) { return specs[i].TypeString(); };
  ASSIGN_OR_RETURN(NamedTensors matched, OrderInputs(NamesOf(specs), type_of, inputs));
  for (size_t i = 0; i < specs.size(); ++i) {
    ASSIGN_OR_RETURN(matched[i].tensor, Conform(specs[i], matched[i].tensor));
  }
  return matched;
}

}  // namespace cinn_like
