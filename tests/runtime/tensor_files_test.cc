#include "runtime/tensors/tensor_files.h"

#include <map>
#include <numeric>

#include "runtime/system/files.h"
#include "runtime/system/little_endian.h"
#include "runtime/tensors/npy.h"
#include "runtime/tensors/npz.h"
#include "runtime/tensors/safetensors.h"
#include "tests/runtime/scratch.h"
#include "tests/runtime/status_matchers.h"

namespace cinn_like {
namespace {

using ByName = std::map<std::string, Tensor>;

// fixtures/make_fixtures.py wrote these.
std::string Fixture(const std::string& name) { return "tests/runtime/fixtures/" + name; }

ByName Read(const std::string& source) {
  const absl::StatusOr<NamedTensors> tensors = ReadTensors(source);
  EXPECT_THAT(tensors, Succeeds());
  ByName by_name;
  for (const auto& [name, tensor] : tensors.value_or(NamedTensors())) by_name[name] = tensor;
  return by_name;
}

Tensor Cube() {
  std::vector<double> values(24);
  std::iota(values.begin(), values.end(), 0);
  return Tensor::FromDoubles(kF32, {2, 3, 4}, values);
}

class TensorFiles : public ::testing::Test {
 protected:
  std::string Put(const std::string& name, const std::string& bytes) {
    EXPECT_THAT(WriteFileAtomically(folder_ / name, bytes), Succeeds());
    return folder_ / name;
  }
  absl::StatusOr<NamedTensors> Npy(const std::string& header, const std::string& data = "") {
    std::string bytes("\x93NUMPY\1\0", 8);
    AppendInteger<uint16_t>(header.size(), &bytes);
    return ReadTensors("x=" + Put("x.npy", bytes + header + data));
  }
  absl::StatusOr<NamedTensors> Safetensors(const std::string& header, const std::string& data) {
    std::string bytes;
    AppendInteger<uint64_t>(header.size(), &bytes);
    return ReadTensors(Put("x.safetensors", bytes + header + data));
  }

  const ScratchFolder folder_;
};

TEST_F(TensorFiles, ReadsEveryTypeFromEveryContainer) {
  ByName expected;
  for (const DType type : kAllDTypes) {
    if (NumpyType(type) != type) continue;
    expected[std::string(Name(type))] = Tensor::FromDoubles(type, {2, 3}, {0, 1, 2, 3, 4, 100});
  }
  for (const char* file : {"stored.npz", "compressed.npz", "zip64.npz", "typed.safetensors"}) {
    EXPECT_EQ(Read(Fixture(file)), expected) << file;
  }
}

TEST_F(TensorFiles, ReadsEveryLayoutAndName) {
  EXPECT_EQ(Read(Fixture("layouts.npz")), (ByName{{"fortran", Cube()},
                                                  {"big_endian", Cube()},
                                                  {"both", Cube()},
                                                  {"scalar", Tensor::FromDoubles(kI64, {}, {7})},
                                                  {"empty", Tensor(kF16, {3, 0})},
                                                  {"größe/层:0", Cube()}}));
}

TEST_F(TensorFiles, ReadsAListWhoseNamesAndPathsHoldItsSeparators) {
  const std::string odd = Put("lr=1,a.NPY", ReadFile(Fixture("version3.npy")).value());
  EXPECT_EQ(Read(absl::StrCat("x:0=", Fixture("version1.npy"), ",a=b,c=", odd,
                              ",y=", Fixture("version2.npy"))),
            (ByName{{"x:0", Cube()}, {"a=b,c", Cube()}, {"y", Cube()}}));
}

TEST_F(TensorFiles, WritesTheHeaderThatNumPyDoes) {
  EXPECT_EQ(absl::StrCat(NpyHeader(Cube()), Cube().bytes()),
            ReadFile(Fixture("version1.npy")).value());
}

TEST_F(TensorFiles, WrittenArchivesReadBack) {
  ByName expected = Read(Fixture("stored.npz"));
  expected.merge(Read(Fixture("layouts.npz")));
  NamedTensors tensors = {{"narrow", Tensor::FromDoubles(kBF16, {2}, {1.5, -3})}};
  for (const auto& [name, tensor] : expected) tensors.push_back({name, tensor});
  tensors.push_back(tensors.back());
  expected["narrow"] = Tensor::FromDoubles(kF32, {2}, {1.5, -3});

  ASSERT_THAT(WriteNpz(tensors, folder_ / "OUT.NPZ"), Succeeds());
  EXPECT_EQ(Read(folder_ / "OUT.NPZ"), expected);
  ASSERT_THAT(WriteNpz({}, folder_ / "none.npz"), Succeeds());
  EXPECT_EQ(Read(folder_ / "none.npz"), ByName());
}

TEST_F(TensorFiles, AFailedWriteLeavesNoFile) {
  EXPECT_THAT(WriteNpz({{"y", Cube()}, {"y", Tensor()}}, folder_ / "y.npz"),
              FailsWith("y.npz: two different tensors are named 'y'"));
  EXPECT_THAT(folder_.Files(), ::testing::IsEmpty());
}

TEST_F(TensorFiles, BadSourcesAreExplained) {
  EXPECT_THAT(ReadTensors("in.csv"), FailsWith("'in.csv' is not FILE.npz, FILE.safetensors or"));
  EXPECT_THAT(ReadTensors("x.npy"), FailsWith("write NAME=x.npy"));
  EXPECT_THAT(ReadTensors("x=gone.npy"), FailsWith("gone.npy: cannot read"));
  EXPECT_THAT(ReadTensors(Put("a.npz", "text")), FailsWith("a.npz: not an .npz file"));
  EXPECT_THAT(ReadTensors("x=" + Put("a.npy", "text")), FailsWith("not in .npy format"));
}

TEST_F(TensorFiles, BadNpyHeadersAreExplained) {
  const auto header = [](const std::string& type, const std::string& shape) {
    return "{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + "}";
  };
  EXPECT_EQ(Npy(header("'|b1'", "(1L,)"), "\7").value()[0].tensor.bytes(), "\1");
  EXPECT_THAT(Npy(header("'<c8'", "()")), FailsWith("its type '<c8' is not"));
  EXPECT_THAT(Npy(header("'<V2'", "()")), FailsWith("save bfloat16 as float32"));
  EXPECT_THAT(Npy(header("[('a', '<f4')]", "()")), FailsWith("array of records"));
  EXPECT_THAT(Npy(header("'<f4'", "(-1,)")), FailsWith("malformed"));
  EXPECT_THAT(Npy(header("'<f4'", "(99999999999, 99999999999)")), FailsWith("above the limit"));
  EXPECT_THAT(Npy(header("'<f4'", "(2,)"), "abc"), FailsWith("needs 8 bytes of data, but has 3"));
  EXPECT_THAT(Npy("{'descr': '<f4'}"), FailsWith("malformed"));
}

TEST_F(TensorFiles, BadSafetensorsHeadersAreExplained) {
  const std::string entry = R"({"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]})";
  EXPECT_EQ(Safetensors("{\"x\":" + entry + "}", "\xc0\x3f").value()[0].tensor,
            Tensor::FromDoubles(kBF16, {1}, {1.5}));
  EXPECT_THAT(Safetensors("{\"x\":" + entry + "}", "a"), FailsWith("'x': the file ends before"));
  EXPECT_THAT(Safetensors("{\"x\":" + entry + ",\"y\":" + entry + "}", "ab"),
              FailsWith("overlaps"));
  EXPECT_THAT(Safetensors(R"({"x": 1})", ""), FailsWith("no 'dtype'"));
  EXPECT_THAT(Safetensors(R"({"x": {"dtype": "F8_E8M0"}})", ""), FailsWith("not supported"));
  EXPECT_THAT(Safetensors(R"({"x": {"dtype": "U8", "shape": ["1"]}})", ""), FailsWith("'shape'"));
  EXPECT_THAT(Safetensors("[[", ""), FailsWith("not a JSON object"));
  EXPECT_THAT(Safetensors(std::string(100'000, '['), ""), FailsWith("limit of 16 levels"));
}

TEST_F(TensorFiles, DamageToAnArchiveNeverGivesWrongValues) {
  for (const std::string& bytes :
       {ReadFile(Fixture("layouts.npz")).value(), SerializeNpz({{"x", Cube()}}).value()}) {
    const NamedTensors intact = ParseNpz(bytes).value();
    for (size_t i = 0; i < bytes.size(); ++i) {
      EXPECT_FALSE(ParseNpz(bytes.substr(0, i)).ok()) << i;
      std::string flipped = bytes;
      flipped[i] ^= 0x10;
      // Dates and the like are not checksummed, so some flips are harmless.
      const NamedTensors read = ParseNpz(flipped).value_or(NamedTensors());
      for (size_t j = 0; j < read.size(); ++j) EXPECT_EQ(read[j].tensor, intact[j].tensor) << i;
    }
  }
}

TEST_F(TensorFiles, EveryTruncatedSafetensorsFileIsRefused) {
  const std::string bytes = ReadFile(Fixture("typed.safetensors")).value();
  for (size_t i = 0; i < bytes.size(); i += 7) {
    EXPECT_FALSE(ParseSafetensors(bytes.substr(0, i)).ok()) << i;
  }
}

}  // namespace
}  // namespace cinn_like
