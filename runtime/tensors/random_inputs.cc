#include "runtime/tensors/random_inputs.h"

#include <xxhash.h>

#include <array>
#include <cstring>
#include <limits>

#include "absl/random/gaussian_distribution.h"

namespace cinn_like {
namespace {

// Several times faster than std::mt19937_64, which matters at 10^8 elements.
class SplitMix64 {
 public:
  using result_type = uint64_t;

  explicit SplitMix64(uint64_t seed) : state_(seed) {}

  static constexpr uint64_t min() { return 0; }
  static constexpr uint64_t max() { return std::numeric_limits<uint64_t>::max(); }
  uint64_t operator()() {
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

 private:
  uint64_t state_;
};

// A fixed sample of the normal distribution, with a mean of exactly 0. Picking from it is several
// times faster than drawing and rounding each value.
struct NormalPool {
  static constexpr size_t kSize = 1 << 16;

  NormalPool() {
    SplitMix64 random(0);
    absl::gaussian_distribution<double> normal;
    for (size_t i = 0; i < kSize; ++i) {
      values[i] = i % 2 == 0 ? normal(random) : -values[i - 1];
      f16[i] = ToF16Bits(values[i]);
      bf16[i] = ToBF16Bits(values[i]);
    }
  }

  // Mixes two picks, so that wide types seldom repeat a value. 0.6^2 + 0.8^2 is 1.
  double Wide(uint64_t bits) const {
    return 0.6 * values[bits % kSize] + 0.8 * values[bits / kSize % kSize];
  }

  std::array<double, kSize> values;
  std::array<uint16_t, kSize> f16;
  std::array<uint16_t, kSize> bf16;
};

template <typename Element>
void Fill(Tensor& tensor, auto next) {
  char* const end = tensor.data() + tensor.byte_size();
  for (char* at = tensor.data(); at != end; at += sizeof(Element)) {
    const auto element = static_cast<Element>(next());
    std::memcpy(at, &element, sizeof(Element));
  }
}

void Randomize(Tensor& tensor, SplitMix64 random) {
  static const NormalPool* const kPool = new NormalPool;
  const auto zero_or_one = [&] { return random() & 1; };
  switch (tensor.dtype()) {
    case kBool:
      return Fill<uint8_t>(tensor, zero_or_one);
    case kI8:
    case kU8:
      return Fill<uint8_t>(tensor, random);
    case kI16:
    case kU16:
      return Fill<uint16_t>(tensor, random);
    case kI32:
    case kU32:
      return Fill<uint32_t>(tensor, zero_or_one);
    case kI64:
    case kU64:
      return Fill<uint64_t>(tensor, zero_or_one);
    case kI4:
    case kU4:
      return Fill<uint8_t>(tensor, [&] { return random() & 15; });
    case kE4M3:
    case kE5M2:
      return Fill<uint8_t>(
          tensor, [&] { return Scalar::FromDouble(tensor.dtype(), kPool->Wide(random())).bits(); });
    case kF16:
      return Fill<uint16_t>(tensor, [&] { return kPool->f16[random() % NormalPool::kSize]; });
    case kBF16:
      return Fill<uint16_t>(tensor, [&] { return kPool->bf16[random() % NormalPool::kSize]; });
    case kF32:
      return Fill<float>(tensor, [&] { return kPool->Wide(random()); });
    case kF64:
      return Fill<double>(tensor, [&] { return kPool->Wide(random()); });
  }
}

}  // namespace

absl::StatusOr<NamedTensors> RandomInputs(absl::Span<const TensorSpec> specs, uint64_t seed) {
  NamedTensors inputs;
  for (const auto& [name, dtype, shape] : specs) {
    absl::StatusOr<Tensor> tensor = AllocateTensor(dtype, shape);
    RETURN_IF_ERROR(Within(absl::StrCat("input '", name, "'"), tensor.status()));
    Randomize(*tensor, SplitMix64(XXH3_64bits_withSeed(name.data(), name.size(), seed)));
    inputs.push_back({name, *std::move(tensor)});
  }
  return inputs;
}

}  // namespace cinn_like
