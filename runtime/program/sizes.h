// The values of a program's sizes, once its dimensions have theirs.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"
#include "hlir/status.h"

namespace cinn_like {

namespace proto {
class Program;
class Size;
}  // namespace proto

// Fails with a message such as "the offset is -4, outside [0, 8]".
absl::Status CheckRange(absl::string_view what, int64_t value, int64_t least, int64_t most);

class Sizes {
 public:
  // One entry for each of the program's dimensions. The program has passed ValidateProgram. `sms`
  // is what its resident grids may fill, by default the count that it was planned for.
  Sizes(const proto::Program& program, std::vector<std::optional<int64_t>> dimensions,
        std::optional<int64_t> sms = {});

  const std::vector<std::optional<int64_t>>& dimensions() const { return dimensions_; }

  // Nothing if it needs a dimension that has no value, overflows, or has a divisor below 1.
  std::optional<int64_t> Find(const proto::Size& size) const;
  // Fails, naming `what`, unless the size has a value in [least, most].
  absl::StatusOr<int64_t> Get(absl::string_view what, const proto::Size& size, int64_t least,
                              int64_t most) const;

 private:
  std::vector<std::optional<int64_t>> dimensions_;
  std::vector<std::optional<int64_t>> formulas_;
};

// Whether `size` is plainly the dimension of that index.
bool IsDimension(const proto::Program& program, const proto::Size& size, int dimension);

// Such as "2*n + 1", with what is deeply nested left out.
std::string ToString(const proto::Program& program, const proto::Size& size);

}  // namespace cinn_like
