// Filter, Enlarge and GroupNorm: the ops that see a value as one picture.
#include <array>
#include <vector>

#include "conformance/device.h"
#include "conformance/networks.h"

namespace quern::conformance {
namespace {

constexpr int kVocabulary = 499;
constexpr std::array kWidths = {1, 5, 64, 130, 200};

struct Kernel {
  int taps;
  int stride;
};
constexpr std::array kKernels = {Kernel{3, 1}, Kernel{1, 1}, Kernel{3, 2}};

struct FilterCase {
  Raster result;
  Kernel kernel;
  int in = 0;
  int out = 0;
  bool biased = true;
  bool residual = false;
  bool rounded_sums = true;
  Encoding encoding = kBf16;
};

// A row for each pixel of the result, which goes on so that it is not the graph's f32 output.
void set_up(Scenario& scenario, const FilterCase& shape) {
  const auto [taps, stride] = shape.kernel;
  const auto rows = static_cast<int>(shape.result.pixels());
  scenario.graph.rounded_sums = shape.rounded_sums;
  const Planes x =
      scenario.picture({shape.result.height * stride, shape.result.width * stride}, shape.in, rows);
  const Dense layer =
      scenario.layer(shape.encoding, shape.out, taps * taps * shape.in, shape.biased);
  Tensor y = filter(x, layer, stride).values;
  if (shape.residual) y = scenario.input(shape.out) + y;
  apply(y, Function::relu);
  scenario.add_packed({rows});
}

TEST_P(Conformance, FiltersOfEveryChannelCount) {
  int turn = 0;
  for (const int in : {3, 16, 64, 128, 192}) {
    for (const int out : {3, 32, 128, 256, 264}) {
      for (const Kernel kernel : kKernels) {
        ++turn;
        const Raster result{1 + turn % 4, kWidths[(turn + turn / 15) % kWidths.size()]};
        Scenario scenario(kVocabulary);
        set_up(scenario, {result, kernel, in, out, turn % 7 > 1, turn % 2 == 0, turn / 4 % 2 == 0});
        expect_conforms(scenario);
      }
    }
  }
}

TEST_P(Conformance, FiltersOfEveryWidthInEveryForm) {
  for (const int width : kWidths) {
    for (const Kernel kernel : kKernels) {
      for (int form = 0; form < 8; ++form) {
        Scenario scenario(kVocabulary);
        set_up(scenario,
               {{3, width}, kernel, 64, 128, (form & 1) != 0, (form & 2) != 0, (form & 4) != 0});
        expect_conforms(scenario);
      }
    }
  }
}

// More tiles than a GPU has multiprocessors; a column of pixels; and the deepest sums of a VAE.
TEST_P(Conformance, FiltersOfLargePictures) {
  for (const FilterCase& shape : {FilterCase{{137, 136}, {3, 1}, 64, 128, true, true},
                                  {{300, 1}, {3, 1}, 64, 32},
                                  {{16, 24}, {3, 1}, 512, 512}}) {
    Scenario scenario(kVocabulary);
    set_up(scenario, shape);
    expect_conforms(scenario);
  }
}

TEST_P(Conformance, FiltersOfEveryFloatType) {
  for (const Type type : {Type::f32, Type::f16}) {
    for (const int in : {3, 64}) {
      Scenario scenario(kVocabulary);
      set_up(scenario, {{7, 9}, {3, 1}, in, 40, true, true, true, {type}});
      expect_conforms(scenario);
    }
  }
}

TEST_P(Conformance, EnlargeOfAnyRows) {
  for (const int channels : {3, 16, 264}) {
    for (const int width : kWidths) {
      for (const int rows : {3, 3 * width}) {
        Scenario scenario(37);
        scenario.graph.rounded_sums = channels != 16;
        enlarge(enlarge(scenario.picture({3, width}, channels, rows)));
        scenario.add_packed({rows});
        expect_conforms(scenario);
      }
    }
  }
}

// Each group has a mean and a spread of its own. All values are exact in bf16.
Planes uneven_picture(Scenario& scenario, Raster raster, int groups, int group_size, float mean) {
  const int channels = groups * group_size;
  std::vector<float> values(kVocabulary * channels);
  for (size_t i = 0; i < values.size(); ++i) {
    const auto group = static_cast<int>(i % channels / group_size);
    const int reach = 1 + group % 3;
    const int step = scenario.random.below(2 * reach + 1) - reach + group % 5;
    values[i] = (group % 2 == 0 ? mean : -mean) + static_cast<float>(step);
  }
  return {scenario.input(channels, values), static_cast<int>(raster.pixels()), raster};
}

TEST_P(Conformance, GroupNormsOfEveryGroupSize) {
  for (const auto& [groups, size] :
       {std::pair{32, 1}, {32, 2}, {32, 4}, {32, 16}, {3, 8}, {1, 3}}) {
    for (const Raster raster : {Raster{1, 1}, {3, 5}, {9, 130}}) {
      for (const float mean : {0.0F, 200.0F}) {
        Scenario scenario(kVocabulary);
        scenario.graph.rounded_sums = raster.width != 5;
        const Planes x = uneven_picture(scenario, raster, groups, size, mean);
        apply(scenario.normed(x, groups).values, Function::silu);
        apply(scenario.normed(x, groups).values, Function::relu);
        scenario.normed(x, groups);
        scenario.add_packed({x.rows});
        expect_conforms(scenario);
      }
    }
  }
}

// In f32, a sum of this many squares would lose the spread.
TEST_P(Conformance, GroupNormOfALargePictureWithALargeMean) {
  Scenario scenario(kVocabulary);
  scenario.graph.rounded_sums = true;
  const Planes x = uneven_picture(scenario, {200, 264}, 16, 4, 200);
  apply(scenario.normed(x, 16).values, Function::silu);
  scenario.add_packed({x.rows});
  expect_conforms(scenario);
}

TEST_P(Conformance, WholeStepsOfASmallAutoencoder) {
  for (const bool rounded_sums : {true, false}) {
    Scenario scenario;
    scenario.graph.rounded_sums = rounded_sums;
    set_up_small_autoencoder(scenario);
    EXPECT_EQ(check_steps(backend(), scenario, 0.009F), "");  // about 28 roundings to bf16
    expect_conforms(scenario);
  }
}

}  // namespace
}  // namespace quern::conformance
