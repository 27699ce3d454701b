#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "cinn_like/cli/drawings.h"
#include "cinn_like/cli/present.h"
#include "cinn_like/cli/repeats.h"
#include "proto/program.pb.h"
#include "runtime/program/program.h"

namespace cinn_like::cli {
namespace {

using Json = nlohmann::json;

// With the mark %DATA% once.
constexpr char kPage[] =
#include "cinn_like/cli/page.inc"
    ;

// Without the library of small functions that every kernel starts with.
std::string OwnText(const std::string& source) {
  const size_t start = source.rfind("\n\n", source.rfind("extern \"C\""));
  return start == std::string::npos ? source : source.substr(start + 2);
}

}  // namespace

std::string Page(const std::string& model, const proto::Program& program,
                 const proto::Report& report) {
  Json data = {{"model", std::filesystem::path(model).filename().string()},
               {"report", Json::parse(ToJson(report))},
               {"repeats", Json::array()},
               {"kernels", Json::array()},
               {"sources", Json::object()}};
  for (const auto& [first, length, count] : FindRepeats(report))
    data["repeats"].push_back({{"first", first}, {"length", length}, {"count", count}});
  int first = 0;
  for (const proto::Program* code : CodeWithSteps(program)) {
    for (const proto::Step& step : code->steps()) {
      const int kernel = step.variants(0).kernel();
      data["kernels"].push_back(first + kernel);
      data["sources"][std::to_string(first + kernel)] = OwnText(code->kernels(kernel).source());
    }
    first += code->kernels_size();
  }
  // Without a "<", no name can end the element that holds the data.
  const std::string text = absl::StrReplaceAll(
      data.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace),
      {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPage, {{"%DATA%", text}});
}

}  // namespace cinn_like::cli
