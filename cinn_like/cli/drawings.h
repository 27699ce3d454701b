// A plan as a picture. The report has passed RequireGroups.
#pragma once

#include <string>

namespace cinn_like::proto {
class Program;
class Report;
}  // namespace cinn_like::proto

namespace cinn_like::cli {

// One HTML file that needs nothing else: the files of page/, dagre for the layout, and the data.
std::string Page(const std::string& model, const proto::Program& program,
                 const proto::Report& report);

// Every group, input and output, with the reason for each cut as its edge's tooltip.
std::string Graphviz(const proto::Report& report);

}  // namespace cinn_like::cli
