// The mistakes that ports of Gemma 4 have made with pictures and sound. Each is made here on
// purpose, and must take its fixture past the bound of the tuned backends.
//
// Those that are no change to a network are caught elsewhere:
//   room for only 4,096 patches                    TinyTowers.SeeAtEveryBudget
//   small pictures kept small; always 256 tokens   the ids in TinyMedia, and SeeAtEveryBudget
//   a soft token for every patch                   the ids in TinyMedia
//   a doubled or missing <bos>                     the ids in TinyMedia; MediaPrompts.MayBeRaw
//   fixed widths, bits, or kinds of tower weight   TinyMedia on four kinds in three formats
//   a quantizer's offsets taken for a bias         TinyMedia on gemma4-unified-mlx
//   per-layer inputs not cut to the step           TinyMedia on gemma4-e, in steps of 37 and 1
//   the large tower in f16                         TinyMedia on gemma4-experts and gemma4-dense
//   the 12B's patch projection in f16              PatchProjection.MayPassTheRangeOfF16
//   one buffer for values that are live together   Arena.KeepsEveryValueUntilItsLastUse...
//   mel frames without their lead, or shifted      Mel.FeaturesAreTheReferences
//   a step that ends inside a picture              MediaSteps.NeverSplitABlock
//   <image|> generated as text                     Prompter.HandsSuppressedTokensToTheRequest
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "parity/changes.h"
#include "parity/media_oracle.h"

namespace quern::testing {
namespace {

using Rewiring = std::function<void(Graph&)>;

/// Changes every op of one kind.
template <typename Kind>
Rewiring each(const std::function<void(Kind&)>& action) {
  return [=](Graph& graph) {
    for (Op& op : graph.ops) {
      if (auto* found = std::get_if<Kind>(&op)) action(*found);
    }
  };
}

/// Takes out the ops of one kind, or only those whose first weight has this name and width.
template <typename Kind>
Rewiring without(const std::string& name = "", int width = 0) {
  return [=](Graph& graph) {
    for (Op& op : graph.ops) {
      const auto* found = std::get_if<Kind>(&op);
      if (found == nullptr) continue;
      if (!name.empty()) {
        const Weight& weight = graph.weights[weights_of(op).front()];
        if (weight.name.find(name) == std::string::npos) continue;
        if (width != 0 && weight.columns != width) continue;
      }
      op = op::Scale{.input = found->input, .output = found->output};
    }
  };
}

void norm_the_sums(Graph& graph) {
  for (size_t at = 1; at < graph.ops.size(); ++at) {
    const auto* norm = std::get_if<op::Norm>(&graph.ops[at - 1]);
    const auto* add = std::get_if<op::Add>(&graph.ops[at]);
    if (norm == nullptr || add == nullptr) continue;
    const op::Norm late{norm->output, norm->norm, add->output};
    graph.ops[at - 1] = op::Add{add->left, norm->input, norm->output};
    graph.ops[at] = late;
  }
}

void add_to_the_normed_stream(Graph& graph) {
  std::optional<ValueId> normed;
  for (Op& op : graph.ops) {
    if (const auto* norm = std::get_if<op::Norm>(&op)) {
      if (graph.weights[norm->norm.gain].name.ends_with("pre_feedforward_layernorm.weight")) {
        normed = norm->output;
      }
    } else if (auto* add = std::get_if<op::Add>(&op); add != nullptr && normed) {
      add->left = *std::exchange(normed, {});
    }
  }
}

// The tiny vision tower is as wide as the decoder.
void project_before_the_norm(Graph& graph) {
  auto linear = std::get<op::Linear>(graph.ops.back());
  auto norm = std::get<op::Norm>(graph.ops[graph.ops.size() - 2]);
  std::swap(linear.input, norm.input);
  std::swap(linear.outputs[0], norm.output);
  graph.ops[graph.ops.size() - 2] = linear;
  graph.ops.back() = norm;
}

void leave_pixels_uncentred(Graph& graph) {
  const auto centring = std::get<op::Affine>(graph.ops[1]);
  graph.ops[1] =
      op::Scale{.input = centring.input, .factor = 1 / 255.0F, .output = centring.output};
}

void keep_stored_pairs(Graph& graph) {
  for (Weight& weight : graph.weights) weight.paired_head = 0;
}

const Rewiring kUnclippedOutputs =
    each<op::Linear>([](op::Linear& linear) { linear.projections[0].bounds = {}; });

enum class Part : uint8_t { vision, audio, decoder };

struct Mistake {
  std::string fixture;
  Part part;
  std::string name;
  std::variant<Rewiring, Change> make;
};

const std::vector<Mistake> kMistakes{
    {"gemma4-e", Part::vision, "norms the sum", norm_the_sums},
    {"gemma4-e", Part::vision, "normed residual", add_to_the_normed_stream},
    {"gemma4-e", Part::vision, "silu gate",
     each<op::Activate>([](op::Activate& gate) { gate.activation = kSilu; })},
    {"gemma4-e", Part::vision, "no rotation", without<op::Rotate>()},
    {"gemma4-e", Part::vision, "rotation by position",
     each<op::Rotate>([](op::Rotate& turn) { turn.rope.axis_ends.reset(); })},
    {"gemma4-e", Part::vision, "pairs as in the decoder", keep_stored_pairs},
    {"gemma4-e", Part::vision, "no value norm", without<op::Norm>("no gain", 64)},
    {"gemma4-e", Part::vision, "scaled scores",
     each<op::Attention>([](op::Attention& attention) { attention.scale = 0.125F; })},
    {"gemma4-e", Part::vision, "causal patches",
     each<op::Attention>([](op::Attention& attention) { attention.window.ahead = 0; })},
    {"gemma4-e", Part::vision, "one position",
     each<op::Embed>([](op::Embed& table) { table.axis = 0; })},
    {"gemma4-e", Part::vision, "unclipped inputs", without<op::Clamp>()},
    {"gemma4-e", Part::vision, "unclipped outputs", kUnclippedOutputs},
    {"gemma4-e", Part::vision, "no pooling",
     each<op::Pool>([](op::Pool& pool) { pool.poolings = {Pooling::last}; })},
    {"gemma4-e", Part::vision, "no last norm", without<op::Norm>("no gain", 32)},
    {"gemma4-e", Part::vision, "projects first", project_before_the_norm},
    {"gemma4-e", Part::vision, "uncentred pixels", leave_pixels_uncentred},
    {"gemma4-experts", Part::vision, "not standardized",
     set_within({"vision_config", "standardize"}, false)},
    {"gemma4-unified", Part::vision, "exchanged axes",
     each<op::Embed>([](op::Embed& table) { table.axis = 1 - table.axis.value_or(0); })},
    {"gemma4-unified", Part::vision, "no patch norm", without<op::Affine>("patch_ln1")},
    {"gemma4-unified", Part::vision, "no patch bias", fill("patch_dense.bias", 0)},
    {"gemma4-unified", Part::audio, "no frame norm", without<op::Norm>()},
    {"gemma4-e", Part::audio, "unclipped inputs", without<op::Clamp>()},
    {"gemma4-e", Part::audio, "unclipped outputs", kUnclippedOutputs},
    {"gemma4-e", Part::audio, "whole feed forward",
     set_within({"audio_config", "residual_weight"}, 1.0)},
    {"gemma4-e", Part::audio, "no relative keys", fill("relative_k_proj.weight", 0)},
    {"gemma4-e", Part::audio, "no query gain", without<op::Affine>("per_dim_scale")},
    {"gemma4-e", Part::audio, "no output bias", fill("output_proj.bias", 0)},
    {"gemma4-e", Part::audio, "centred convolution", each<op::Convolve>([](op::Convolve& step) {
       if (step.kernel.depthwise) step.kernel.lines.before = 2;
     })},
    {"gemma4-e", Part::decoder, "blocks in an E model",
     set_within({"text_config", "use_bidirectional_attention"}, "vision")},
    {"gemma4-dense", Part::decoder, "no blocks",
     each<op::Attention>([](op::Attention& attention) { attention.window.blocks = false; })},
    {"gemma4-dense", Part::decoder, "blocks in global layers",
     each<op::Attention>([](op::Attention& attention) { attention.window.blocks = true; })},
    {"gemma4-unified", Part::decoder, "blocks in global layers",
     each<op::Attention>([](op::Attention& attention) { attention.window.blocks = true; })},
};

Network mistaken_network(const Mistake& mistake) {
  Checkpoint checkpoint = open_checkpoint(kTinyModels / mistake.fixture);
  if (const auto* change = std::get_if<Change>(&mistake.make)) (*change)(checkpoint);
  Network network = network_with_towers(checkpoint);
  if (const auto* rewire = std::get_if<Rewiring>(&mistake.make)) {
    (*rewire)(mistake.part == Part::vision  ? network.towers.vision->graph
              : mistake.part == Part::audio ? network.towers.audio->graph
                                            : network.graph);
  }
  return network;
}

class BrokenTower : public ::testing::TestWithParam<Mistake> {};

TEST_P(BrokenTower, FailsItsFixture) {
  const MediaCase recorded{GetParam().fixture};
  const MediaRun run = run_media(recorded, mistaken_network(GetParam()), "reference");
  const RowErrors errors =
      GetParam().part == Part::decoder
          ? compare_rows(run.logits[0], recorded.answer<float>("logits"), run.ids.size())
          : compare_rows(run.soft_tokens, recorded.answer<float>("soft_tokens"), run.soft_rows);
  EXPECT_GT(errors.worst_page, kTunedMedianRow);
}

INSTANTIATE_TEST_SUITE_P(, BrokenTower, ::testing::ValuesIn(kMistakes), [](const auto& test) {
  return test_name(test.param.fixture + (test.param.part == Part::audio ? " audio " : " ") +
                   test.param.name);
});

}  // namespace
}  // namespace quern::testing
