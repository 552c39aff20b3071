#pragma once

#include <nlohmann/json.hpp>

namespace kvdepot::cli {

// One measurement of `kvdepot bench`, with the names that --json gives its figures.
using BenchRow = nlohmann::ordered_json;

void PrintBenchHeading();
void PrintBenchRow(const BenchRow& row);

}  // namespace kvdepot::cli
