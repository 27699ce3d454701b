// What `bench` says of its times.
#pragma once

#include <string>

namespace cinn_like::proto {
class Report;
}  // namespace cinn_like::proto

namespace cinn_like::cli {

// Each launch's time beside its estimate, if they were timed, and the time of a run.
std::string Timing(const proto::Report& report, bool on_hardware);

// The launches end to end in the Trace Event Format: one track of times, and one of estimates.
std::string ChromeTrace(const proto::Report& report);

}  // namespace cinn_like::cli
