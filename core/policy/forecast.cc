#include "core/policy/forecast.h"

#include <cmath>

namespace kvdepot {
namespace {

// Some bands in a row, for a chunk that has reached the first of them.
struct Stay {
  float reuse;  // the chance of it
  float ticks;  // that it is expected to wait
};

}  // namespace

Forecast::Forecast(const ReuseModel& model, std::span<const Group> groups, uint32_t bands,
                   uint32_t usual_weight) {
  rows_.reserve(groups.size() + 1);
  rows_.push_back(RowOf(model.Rates(Group()), bands));
  for (const Group group : groups) {
    row_of_[group.number()] = static_cast<uint16_t>(rows_.size());
    rows_.push_back(RowOf(model.Rates(group), bands));
  }
  for (uint32_t weight = 0; weight < Kind::kWeights; ++weight) {
    tokens_a_byte_[weight] =
        std::exp2(-0.5F * static_cast<float>(weight > 0 ? weight : usual_weight));
  }
}

// The best stay from a band on takes in each later best stay that would raise its yield.
Forecast::Row Forecast::RowOf(const ByBand& rates, uint32_t bands) {
  Row row;
  std::array<Stay, kBands> later;
  size_t count = 0;
  for (uint32_t band = bands; band-- > 0;) {
    const float chance = -std::expm1(-rates[band] * static_cast<float>(BandWidth(band)));
    Stay stay{.reuse = chance, .ticks = chance / rates[band]};
    for (; count > 0 && later[count - 1].reuse * stay.ticks > stay.reuse * later[count - 1].ticks;
         --count) {
      const float reached = 1 - stay.reuse;
      stay.reuse += reached * later[count - 1].reuse;
      stay.ticks += reached * later[count - 1].ticks;
    }
    later[count++] = stay;
    row[band] = stay.reuse / stay.ticks;
  }
  for (uint32_t band = bands; band < row.size(); ++band) row[band] = row[band - 1] / 2;
  return row;
}

}  // namespace kvdepot
