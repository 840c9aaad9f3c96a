#include "parity/media_oracle.h"

#include <utility>

#include "engine/devices.h"
#include "engine/score.h"

namespace quern::testing {
namespace {

std::vector<MediaItem> media_of(const std::string& prompt, Towers& towers) {
  const auto read = [&](const char* file, Medium medium) {
    return read_media(MediaSource(kTinyMedia / file), medium, towers, {.most_tokens = kOnePass});
  };
  if (prompt == "picture") return {read("wide.png", Medium::image)};
  if (prompt == "video") {
    MediaItem video{Medium::video};
    for (const auto& [file, second] : {std::pair("frame-0.png", 0.0), {"frame-1.png", 61.7}}) {
      const Frame frame{decode_picture(MediaSource(kTinyMedia / file)), second};
      video.excerpts.push_back(
          std::make_shared<Excerpt>(frame_excerpt(file, frame, *towers.vision)));
    }
    return {video};
  }
  towers.vision->picture_budget = kTokenBudgets.front();
  std::vector<MediaItem> media{read("wide.png", Medium::image), read("tall.png", Medium::image)};
  if (towers.audio) media.push_back(read("clip.wav", Medium::audio));
  return media;
}

}  // namespace

Network network_with_towers(const Checkpoint& checkpoint) {
  Network network = trace_network(checkpoint);
  network.towers = trace_towers(checkpoint, senses_of(checkpoint));
  return network;
}

MediaRun run_media(const MediaCase& recorded, Network network, const std::string& device,
                   const std::vector<int>& steps) {
  const std::vector<MediaItem> media = media_of(recorded.prompt, network.towers);
  Message message{"user"};
  for (const MediaItem& item : media) message.attach(item.medium);
  message.content = "what is this?";
  // The tiny GGUF files list <|turn> as a plain token, so their prompts come from their sources.
  Prompter prompter(kTinyModels / recorded.model.substr(0, recorded.model.find("-q4.gguf")));
  const Prompt prompt = prompter.chat({{message}}, media);

  MediaRun run{.ids = prompt.tokens};
  for (const int step : steps) {
    Model model(network, open_backend(device, {}), {.scored_rows = step, .context = kOnePass});
    std::vector<float>& logits = run.logits.emplace_back();
    const auto keep = [&](std::span<const float> rows) {
      logits.insert(logits.end(), rows.begin(), rows.end());
    };
    score(model, prompt.tokens, keep, {}, prompt.media);
  }
  for (const auto& [position, excerpt] : prompt.media) {
    run.soft_tokens.insert(run.soft_tokens.end(), excerpt->soft_tokens.begin(),
                           excerpt->soft_tokens.end());
    run.soft_rows += excerpt->tokens;
  }
  return run;
}

}  // namespace quern::testing
