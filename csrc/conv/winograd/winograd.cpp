// Where Winograd's method applies, and what it costs.
#include "conv/winograd/winograd.h"

#include <algorithm>
#include <cmath>

#include "conv/weights/split.h"
#include "conv/winograd/blocking.h"
#include "conv/winograd/transform.h"
#include "kernels/integer_points.h"

namespace convops::cpu {
namespace {

using namespace tuning::winograd;

// The worst error is up to 1.4 times the typical one, and docs/api.md allows float32 5e-5.
constexpr double kFloat32ErrorBudget = 2.8e-5;

// The most products that are added one after another.
double longest_chain(const Layer& layer, const WinogradShape& shape) {
  constexpr double kGradientChain = 64;  // the tiles of a typical box
  if (layer.is_weight_gradient()) return kGradientChain;
  const double pieces = shape.pieces_per_sum();
  return std::min(layer.source_channels * pieces,
                  std::max<double>(shape.longest_sum(), kShortestSum * pieces));
}

// In float32, as a share of the largest output. Roundings add up as a random walk does.
double typical_error(const WinogradShape& shape, double chain) {
  constexpr double kErrorOfOneRounding = 2.2e-8, kRoundingsInTransforms = 20;
  return shape.error_gain * kErrorOfOneRounding * std::sqrt(chain + kRoundingsInTransforms);
}

// Whether, for any values, the points of a layer in pairs fit int16, and its sums have room for the
// bits that their denominator costs. Shorter runs of taps have smaller gains.
bool is_exact(const Layer& layer, const WinogradShape& shape) {
  using namespace integer_points;
  constexpr Index kDataRange = 255;
  Gain data{1, 1};
  Index weights = layer.filter.reach();
  Point points = {};
  for (int a = 0; a < layer.rank; ++a) {
    const int taps = static_cast<int>(shape.longest[a]);
    const int n = points[a] = shape.tile[a] + taps - 1;
    const Gain gain = gain_of(spread, n, n);
    data = {data.magnitudes * gain.magnitudes, data.sum * gain.sum};
    weights *= gain_of(evaluate, n, taps).magnitudes;
  }
  // The data lies in one range that holds 0, so only the entries of one sign can meet its far end.
  const Index largest_point = kDataRange * (data.magnitudes + data.sum) / 2;
  return largest_point <= INT16_MAX && weights <= INT16_MAX &&
         longest_sum(layer) * kDataRange * layer.filter.reach() <= INT32_MAX >>
             divisor_of_tile(points, layer.rank).shift;
}

bool is_accurate(const Layer& layer, const WinogradShape& shape) {
  if (layer.is_in_words()) return is_exact(layer, shape);
  return layer.arithmetic != DType::f32 ||
         typical_error(shape, longest_chain(layer, shape)) <= kFloat32ErrorBudget;
}

// The steps that all three passes have, and how each pass repeats them.
class WinogradCosts {
 public:
  WinogradCosts(const CostModel& model, const WinogradShape& shape)
      : m_(model),
        shape_(shape),
        width_(m_.vectors(m_.targets)),
        panel_(m_.panel_for(m_.targets)),
        tap_vectors_(m_.groups * m_.sources * width_),
        point_vectors_(tap_vectors_ * shape.points) {}

  double data_pass() const {
    const WinogradBlocking cut(m_.layer, shape_, m_.registers);
    if (!fits(cut.scratch)) return kNever;
    const double rows = shape_.main_tiles / cut.boxes;
    const double box = m_.outer({.rows = rows,
                                 .vectors = width_,
                                 .panel = panel_,
                                 .depth = m_.sources,
                                 .run = cut.packed.depth * shape_.pieces_per_sum()});
    const double switching =
        shape_.pieces_per_sum() >= kManyPieces ? kChannelsPerSwitch / m_.sources : 0;
    const double multiplying = products() / rows * box * (1 + switching) +
                               point_vectors_ * weight_revisits(cut) * m_.costs.revisit;
    const double with_weights = cut.packed.is_shared(m_.layer)
                                    ? m_.with_streaming(multiplying, point_vectors_)
                                    : multiplying + transform_weights() * weight_repeats(cut);
    const double penalty = cut.packed.is_shared(m_.layer) && shape_.pieces > 1 ? kPiecesPenalty : 1;
    return penalty * (with_weights + transform_source() + transform_target() + set_up());
  }

  double weight_gradient() const {
    const WinogradGradientBlocking cut(m_.layer, shape_, m_.registers);
    if (!fits(cut.scratch)) return kNever;
    const double step = m_.outer({.rows = m_.sources,
                                  .vectors = width_,
                                  .panel = panel_,
                                  .depth = 1,
                                  .run = shape_.main_tiles / cut.boxes});
    return products() * step + point_vectors_ * (cut.boxes - 1) * m_.costs.revisit +
           transform_source() * std::ceil(m_.targets / cut.blocking.targets) +
           transform_target() * std::ceil(m_.sources / cut.blocking.sources) + transform_weights() +
           set_up();
  }

 private:
  bool fits(double scratch) const {
    return scratch <= kScratchBytes / item_size(m_.layer.arithmetic);
  }

  // For each pair of channels.
  double products() const { return m_.costs.winograd_products * m_.groups * shape_.products; }

  // Of a vector at one point of the source or the target.
  double transform_point() const {
    const tuning::Costs& costs = m_.costs;
    const double per_axis = costs.winograd_axis + costs.winograd_axis_point * shape_.widest;
    return m_.lines(1) * costs.winograd_point + shape_.transformed_axes * per_axis;
  }
  double transform_source() const {
    return m_.read_source(CostModel::pixels) +
           m_.vectors(m_.groups * m_.sources) * shape_.source_points * transform_point();
  }
  double transform_target() const {
    return m_.move_target(CostModel::pixels) +
           m_.vectors(m_.groups * m_.targets) * shape_.target_points * transform_point();
  }
  double transform_weights() const {
    const tuning::Costs& costs = m_.costs;
    const double move = m_.layer.is_weight_gradient() ? costs.write_weights
                                                      : costs.read_weights + costs.pack_weights;
    return point_vectors_ * costs.winograd_weight_point + tap_vectors_ * m_.taps * move;
  }

  double set_up() const {
    const tuning::Costs& costs = m_.costs;
    return costs.winograd_piece + (costs.winograd_piece + costs.group * m_.groups) * shape_.pieces +
           costs.tile * shape_.tiles;
  }

  // How often the weights are transformed. Threads repeat the panels that they cannot divide among
  // them, and every box repeats those that a thread has no room to keep.
  double weight_repeats(const WinogradBlocking& cut) const {
    const bool are_kept =
        cut.packed.panel_size(m_.layer) <= room_for_weights(m_.layer, cut.scratch, kTypicalThreads);
    return are_kept ? 1 + m_.costs.winograd_repeat * panel_ / width_ / m_.groups : cut.boxes;
  }

  // How often the transformed weights come back from beyond L2, weighted by how far away they are.
  double weight_revisits(const WinogradBlocking& cut) const {
    const double blocks = point_vectors_ * m_.lanes / m_.registers.block;
    if (blocks <= kL2Blocks || cut.boxes == 1) return 0;
    const double visits = cut.packed.is_shared(m_.layer) ? cut.boxes - 1 : cut.boxes;
    return visits * std::clamp(blocks / kL3Blocks, 1.0, kSlowestRevisit);
  }

  const CostModel& m_;
  const WinogradShape& shape_;
  const double width_, panel_;  // in vectors: the target channels of a group, and of a panel
  const double tap_vectors_, point_vectors_;  // of weights: at one tap, and at all the points
};

bool applies(const Layer& layer) {
  return !layer.direct && !layer.log_quantize && !layer.is_plain_filter() && can_be_tiled(layer);
}

double estimate(const CostModel& model, int points) {
  const WinogradShape shape(model.layer, points);
  // A shape with narrower tiles belongs to another row of the table.
  if (shape.widest != points || shape.transformed_axes > kMaxTransformedAxes ||
      shape.pieces > kMostPieces || !is_accurate(model.layer, shape)) {
    return kNever;
  }
  const WinogradCosts steps(model, shape);
  return model.layer.is_weight_gradient() ? steps.weight_gradient() : steps.data_pass();
}

template <int Points>
constexpr Algorithm with_points(const char* name) {
  return {.name = name,
          .applies = applies,
          .estimate = [](const CostModel& model) { return estimate(model, Points); },
          .schedule =
              [](const Layer& layer, double cycles) {
                return layer.is_weight_gradient()
                           ? schedule_winograd_gradient(layer, Points, cycles)
                           : schedule_winograd(layer, Points, cycles);
              },
          .floor = kFloor};
}

}  // namespace

constexpr Algorithm kWinograd4 = with_points<4>("winograd_4");
constexpr Algorithm kWinograd5 = with_points<5>("winograd_5");
constexpr Algorithm kWinograd6 = with_points<6>("winograd_6");
constexpr Algorithm kWinograd7 = with_points<7>("winograd_7");
constexpr Algorithm kWinograd8 = with_points<8>("winograd_8");
constexpr Algorithm kWinograd9 = with_points<9>("winograd_9");

}  // namespace convops::cpu
