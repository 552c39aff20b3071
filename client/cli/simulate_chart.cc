#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/cli/simulate_results.h"
#include "core/base/text.h"
#include "core/simulation/trace.h"

namespace kvdepot::cli {
namespace {

constexpr int kWidth = 760;
constexpr int kHeight = 460;
// The edges of the plot, and how far its first and last points stay from them.
constexpr double kLeft = 70;
constexpr double kRight = kWidth - 30;
constexpr double kTop = 90;
constexpr double kBottom = kHeight - 60;
constexpr double kInset = 24;
constexpr double kLabelWidth = 72;
constexpr size_t kMostTitleBytes = 64;

// Told apart by dashes as well as by colour.
const char* StrokeOf(const std::string& policy) {
  if (policy == "optimum") return R"(stroke="#666" stroke-dasharray="2 4")";
  return policy == "lru" ? R"(stroke="#d55e00" stroke-dasharray="8 4")" : R"(stroke="#0072b2")";
}

// A file's name may have any bytes, and XML may not.
std::string TitleOf(const std::string& path) {
  std::string name = std::filesystem::path(path).filename();
  if (name.size() > kMostTitleBytes) name = name.substr(0, kMostTitleBytes) + "...";
  const std::string printable = nlohmann::json(name).dump(-1, ' ', /*ensure_ascii=*/false,
                                                          nlohmann::json::error_handler_t::replace);
  return absl::StrReplaceAll(
      printable, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\uFFFE", "?"}, {"\uFFFF", "?"}});
}

std::string FormatCount(uint64_t count) {
  constexpr std::array kUnits = {"", "k", "M", "G", "T", "P"};
  size_t unit = 0;
  auto value = static_cast<double>(count);
  for (; value >= 999.5; value /= 1000) ++unit;
  return absl::StrFormat("%.3g%s", value, kUnits.at(unit));
}

std::string FormatSize(uint64_t bytes) {
  return absl::StrReplaceAll(FormatBytes(bytes), {{".00", ""}});
}

class Chart {
 public:
  explicit Chart(const Results& results) : results_(results) {
    double highest = 0;
    for (const Results::Series& series : results.series) {
      highest = std::max(highest, 100 * results.Ratio(std::ranges::max(series.hit_tokens)));
    }
    for (const int step : {20, 10, 5, 2, 1}) {
      if (highest <= 6 * step) percent_step_ = step;
    }
    top_percent_ = percent_step_ * (static_cast<int>(std::min(highest, 99.0)) / percent_step_ + 1);
  }

  std::string Draw() && {
    Add(R"(<svg xmlns="http://www.w3.org/2000/svg" width="%1$d" height="%2$d" viewBox="0 0 %1$d %2$d" )"
        R"(font-family="sans-serif" font-size="13" fill="#222">)",
        kWidth, kHeight);
    Add(R"(<title>Hit ratio against capacity</title><rect width="%d" height="%d" fill="white"/>)",
        kWidth, kHeight);
    Add(R"(<text x="%.1f" y="32" font-size="16">Hit ratio of %s</text>)", kLeft,
        TitleOf(results_.trace));
    DrawAxes();
    double legend_x = kLeft;
    for (const Results::Series& series : results_.series) {
      DrawSeries(series, legend_x);
      legend_x += 130;
    }
    return std::move(svg_) + "</svg>\n";
  }

 private:
  template <typename... Values>
  void Add(const absl::FormatSpec<Values...>& format, const Values&... values) {
    svg_ += absl::StrFormat(format, values...) + "\n";
  }
  void Text(double x, double y, const char* anchor, const std::string& text) {
    Add(R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y, anchor, text);
  }

  // On a logarithmic scale, where no room at all stands at half a block.
  double X(uint64_t tokens) const {
    const auto log = [](uint64_t value) {
      return std::log2(std::max<uint64_t>(value, Trace::kBlockTokens / 2));
    };
    const double first = log(results_.capacities.front());
    const double span = log(results_.capacities.back()) - first;
    return std::lerp(kLeft + kInset, kRight - kInset,
                     span > 0 ? (log(tokens) - first) / span : 0.5);
  }
  double Y(double percent) const { return std::lerp(kBottom, kTop, percent / top_percent_); }

  void DrawAxes() {
    for (int percent = 0; percent <= top_percent_; percent += percent_step_) {
      Add(R"(<path d="M%.1f %.1fH%.1f" stroke="%s"/>)", kLeft, Y(percent), kRight,
          percent == 0 ? "#222" : "#ddd");
      Text(kLeft - 8, Y(percent) + 4, "end", absl::StrFormat("%d%%", percent));
    }
    const uint64_t token_bytes = results_.token_bytes;
    double free_from = 0;
    for (const uint64_t tokens : results_.capacities) {
      if (X(tokens) < free_from) continue;
      free_from = X(tokens) + (token_bytes > 0 ? kLabelWidth : kLabelWidth * 2 / 3);
      Add(R"(<path d="M%.1f %.1fv5" stroke="#222"/>)", X(tokens), kBottom);
      Text(X(tokens), kBottom + 20, "middle",
           token_bytes > 0 ? FormatSize(tokens * token_bytes) : FormatCount(tokens));
    }
    Text((kLeft + kRight) / 2, kHeight - 14, "middle",
         token_bytes > 0 ? "Capacity, at " + FormatSize(token_bytes) + " a token (log scale)"
                         : "Capacity in tokens (log scale)");
    Add(R"svg(<text transform="translate(20 %.1f) rotate(-90)" text-anchor="middle">Input tokens hit</text>)svg",
        (kTop + kBottom) / 2);
  }

  void DrawSeries(const Results::Series& series, double legend_x) {
    const char* stroke = StrokeOf(series.policy);
    std::string points;
    std::string marks;
    for (size_t i = 0; i < results_.capacities.size(); ++i) {
      const std::string point = absl::StrFormat("%.1f,%.1f", X(results_.capacities[i]),
                                                Y(100 * results_.Ratio(series.hit_tokens[i])));
      points += point + " ";
      marks += "M" + point + "h0.01";
    }
    Add(R"(<g %s stroke-width="2" fill="none">)", stroke);
    Add(R"(<polyline points="%s"/><path d="M%.1f 60h32"/>)", points, legend_x);
    Add(R"(<path d="%s" stroke-width="7" stroke-linecap="round" stroke-dasharray="none"/></g>)",
        marks);
    Text(legend_x + 40, 64, "start", series.policy == "lru" ? "LRU" : series.policy);
  }

  const Results& results_;
  int percent_step_ = 0;
  int top_percent_ = 0;
  std::string svg_;
};

}  // namespace

std::string ToSvg(const Results& results) { return Chart(results).Draw(); }

}  // namespace kvdepot::cli
