#include "runtime/tensors/npy.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "runtime/system/little_endian.h"
#include "runtime/tensors/tensor_spec.h"

namespace cinn_like {
namespace {

constexpr absl::string_view kNpyMagic = "\x93NUMPY";
// Plain arrays need a few hundred.
constexpr uint64_t kMaxNpyHeaderBytes = 1 << 20;

struct Header {
  DType dtype = kF32;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

// Such as "f4".
std::string TypeCode(DType type) {
  const char* kind = type == kBool ? "b" : IsFloat(type) ? "f" : IsSigned(type) ? "i" : "u";
  return absl::StrCat(kind, SizeOf(type));
}

// Parses such as "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }".
class HeaderParser {
 public:
  explicit HeaderParser(absl::string_view text) : rest_(text) {}

  absl::StatusOr<Header> Parse() {
    std::vector<absl::string_view> keys;
    if (!Consume("{")) return Malformed();
    while (!Consume("}")) {
      const std::optional<absl::string_view> key = Quoted();
      if (!key || !Consume(":") || std::ranges::count(keys, *key) > 0) return Malformed();
      RETURN_IF_ERROR(ParseValue(*key));
      keys.push_back(*key);
      Consume(",");
    }
    if (keys.size() != 3) return Malformed();
    return header_;
  }

 private:
  static absl::Status Malformed() { return BadInput("its .npy header is malformed"); }

  absl::Status ParseValue(absl::string_view key) {
    if (key == "descr") return ParseType();
    if (key == "shape") return ParseShape();
    if (key != "fortran_order") return Malformed();
    header_.fortran_order = Consume("True");
    return header_.fortran_order || Consume("False") ? absl::OkStatus() : Malformed();
  }

  absl::Status ParseType() {
    const std::optional<absl::string_view> written = Quoted();
    if (!written) return BadInput("it is an array of records, not of numbers");
    absl::string_view code = *written;
    header_.big_endian = absl::ConsumePrefix(&code, ">");
    for (const char* order : {"<", "|", "="}) absl::ConsumePrefix(&code, order);
    for (const DType type : kAllDTypes) {
      header_.dtype = type;
      if (NumpyType(type) == type && TypeCode(type) == code) return absl::OkStatus();
    }
    return BadInput("its type '", *written, "' is not bool, an integer or a 16- to 64-bit float",
                    code == "V2" ? " (save bfloat16 as float32, or use .safetensors)"
                    : code == "V1" || code == "f1" ? " (save float8 as float32, and int4 as int8)"
                                                   : "");
  }

  absl::Status ParseShape() {
    if (!Consume("(")) return Malformed();
    while (!Consume(")")) {
      const absl::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
      if (!absl::SimpleAtoi(digits, &header_.shape.emplace_back())) return Malformed();
      rest_.remove_prefix(digits.size());
      Consume("L");  // Python 2 wrote this after a long integer.
      Consume(",");
    }
    return absl::OkStatus();
  }

  bool Consume(absl::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  std::optional<absl::string_view> Quoted() {
    const size_t end = Consume("'")    ? rest_.find('\'')
                       : Consume("\"") ? rest_.find('"')
                                       : rest_.npos;
    if (end == rest_.npos) return std::nullopt;
    const absl::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  absl::string_view rest_;
  Header header_;
};

// Leaves in `remaining` the number of bytes after the header.
absl::StatusOr<Header> ReadHeader(ReadBytes read, uint64_t* remaining) {
  const auto next = [&](uint64_t count) -> absl::StatusOr<std::string> {
    if (count > *remaining) return BadInput("it ends inside its .npy header");
    *remaining -= count;
    std::string bytes(count, '\0');
    RETURN_IF_ERROR(read(bytes.data(), std::ssize(bytes)));
    return bytes;
  };
  ASSIGN_OR_RETURN(const std::string magic, next(std::min<uint64_t>(kNpyMagic.size(), *remaining)));
  if (magic != kNpyMagic) return BadInput("it is not in .npy format");
  ASSIGN_OR_RETURN(const std::string version, next(2));
  const int major = static_cast<unsigned char>(version[0]);
  if (major < 1 || major > 3) return BadInput(".npy version ", major, " is not 1, 2 or 3");
  ASSIGN_OR_RETURN(const std::string length_field, next(major == 1 ? 2 : 4));
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  if (length > kMaxNpyHeaderBytes) return BadInput("its .npy header is over 1 MiB long");
  ASSIGN_OR_RETURN(const std::string text, next(length));
  return HeaderParser(text).Parse();
}

// `stored` has its first axis varying fastest.
absl::StatusOr<Tensor> ToRowMajor(const Tensor& stored) {
  const std::vector<int64_t>& shape = stored.shape();
  ASSIGN_OR_RETURN(Tensor result, AllocateTensor(stored.dtype(), shape));
  const int width = SizeOf(stored.dtype());
  std::vector<int64_t> strides, index(shape.size());
  for (int64_t stride = width; const int64_t extent : shape) {
    strides.push_back(std::exchange(stride, stride * extent));
  }
  for (int64_t to = 0, from = 0; to < result.byte_size(); to += width) {
    std::memcpy(result.data() + to, stored.data() + from, width);
    for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return result;
}

}  // namespace

absl::StatusOr<Tensor> ReadNpy(uint64_t size, ReadBytes read) {
  ASSIGN_OR_RETURN(const Header header, ReadHeader(read, &size));
  ASSIGN_OR_RETURN(const int64_t count, CountElements(header.shape));
  const int width = SizeOf(header.dtype);
  if (size != count * width) {
    return BadInput(TensorSpec{"", header.dtype, header.shape}.TypeString(), " needs ",
                    count * width, " bytes of data, but has ", size);
  }
  ASSIGN_OR_RETURN(Tensor tensor, AllocateTensor(header.dtype, header.shape));
  RETURN_IF_ERROR(read(tensor.data(), tensor.byte_size()));
  const absl::Span<char> bytes(tensor.data(), size);
  if (header.dtype == kBool) {
    for (char& byte : bytes) byte = byte != 0 ? 1 : 0;
  }
  if (header.big_endian) {
    for (char* at = bytes.begin(); at != bytes.end(); at += width) std::reverse(at, at + width);
  }
  return header.fortran_order ? ToRowMajor(tensor) : tensor;
}

absl::StatusOr<Tensor> ParseNpy(absl::string_view bytes) {
  return ReadNpy(bytes.size(), [&](char* to, int64_t count) {
    bytes.remove_prefix(bytes.copy(to, count));
    return absl::OkStatus();
  });
}

std::string NpyHeader(const Tensor& tensor) {
  std::string text =
      absl::StrCat("{'descr': '", SizeOf(tensor.dtype()) == 1 ? "|" : "<", TypeCode(tensor.dtype()),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(tensor.shape(), ", "),
                   tensor.shape().size() == 1 ? "," : "", "), }");
  std::string header = absl::StrCat(kNpyMagic, absl::string_view("\1\0", 2));
  // The data starts at a multiple of 64.
  text.append(-(header.size() + sizeof(uint16_t) + text.size() + 1) % 64, ' ').push_back('\n');
  AppendInteger(static_cast<uint16_t>(text.size()), &header);
  return header + text;
}

}  // namespace cinn_like
