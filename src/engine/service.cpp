#include "engine/service.h"

#include <algorithm>
#include <limits>
#include <new>
#include <utility>

#include "engine/service/encoder_host.h"
#include "engine/service/language_host.h"
#include "engine/service/picture_host.h"
#include "engine/service/roster.h"

namespace quern {
namespace {

using hosting::EncoderHost;
using hosting::Host;
using hosting::LanguageHost;
using hosting::PictureHost;
using hosting::Roster;

/// What a request needs of its model.
struct Need {
  bool Abilities::* ability;  // null if any model will do
  std::string_view verb;

  bool met_by(const ModelStatus& status) const {
    return ability == nullptr || status.abilities.*ability;
  }
};

constexpr Need kAnyModel{nullptr, "serve"};
constexpr Need kTokenizing{&Abilities::tokenizes, "tokenize"};
constexpr Need kGenerating{&Abilities::generates, "generate text"};
constexpr Need kHearing{&Abilities::hears, "take sound"};
constexpr Need kEmbedding{&Abilities::embeds, "embed"};
constexpr Need kReranking{&Abilities::reranks, "rerank"};
constexpr Need kPainting{&Abilities::paints, "make pictures"};

// One that is not planned yet may turn out to be it, and will say that it is loading.
const Roster::Entry& first_that_can(const Roster& roster, const Need& need) {
  const Roster::Entry* failed = nullptr;
  for (const Roster::Entry& entry : roster.entries()) {
    const ModelStatus status = entry.desk->status();
    if (!status.family.empty() && !need.met_by(status)) continue;
    if (status.state != ModelState::failed) return entry;
    if (failed == nullptr) failed = &entry;
  }
  if (failed != nullptr) return *failed;
  refuse_model("this service", need.verb);
}

const Roster::Entry& entry_for(const Roster& roster, std::string_view name, const Need& need) {
  return name.empty() ? first_that_can(roster, need) : roster.find(name);
}

template <typename Kind>
const Kind& host_for(const Roster& roster, std::string_view name, const Need& need) {
  const Roster::Entry& entry = entry_for(roster, name, need);
  entry.desk->require_ready();
  if (!need.met_by(entry.desk->status())) refuse_model(entry.source.name, need.verb);
  return static_cast<const Kind&>(*entry.host);
}

// Runs a request's preparation, and gives the host's want of memory a type.
template <typename Action>
auto preparing(const Action& action) try {
  return action();
} catch (const std::bad_alloc&) {
  throw hosting::current_error();
}

}  // namespace

Service::Service(std::vector<ModelSource> models, ServiceOptions options)
    : roster_(std::make_unique<Roster>(std::move(models), std::move(options))) {}

Service::~Service() {
  roster_->shut_down();  // while listeners can still call the service
}

Health Service::health() const {
  if (draining_) return Health::draining;
  const std::vector<ModelStatus> all = models();
  const auto any_is = [&](ModelState state) {
    return std::ranges::count(all, state, &ModelStatus::state) > 0;
  };
  if (any_is(ModelState::loading)) return Health::loading;
  return any_is(ModelState::ready) ? Health::serving : Health::failed;
}

std::vector<ModelStatus> Service::models() const {
  std::vector<ModelStatus> all;
  for (const Roster::Entry& entry : roster_->entries()) all.push_back(entry.desk->status());
  return all;
}

ModelStatus Service::model(std::string_view name) const {
  return entry_for(*roster_, name, kAnyModel).desk->status();
}

ModelStatus Service::model_for(const GenerationRequest& request) const {
  return entry_for(*roster_, request.model, kGenerating).desk->status();
}

MemoryStatus Service::memory() const {
  return roster_->memory();
}

void Service::wait_until_loaded() const {
  roster_->wait_until_loaded();
}

const Tokenizer& Service::tokenizer(std::string_view model) const {
  return host_for<Host>(*roster_, model, kTokenizing).tokenizer();
}

std::string Service::detokenize(std::string_view model, std::span<const TokenId> tokens) const {
  const Tokenizer& vocabulary = tokenizer(model);
  if (!tokens.empty()) check_tokens(tokens, std::numeric_limits<int>::max(), vocabulary.size());
  return preparing([&] { return spell(vocabulary, tokens).text; });
}

std::string Service::render(std::string_view model, const Conversation& conversation) const {
  const auto& host = host_for<LanguageHost>(*roster_, model, kGenerating);
  return preparing([&] { return host.render(conversation); });
}

int64_t Service::count_tokens(std::string_view model, const Chat& chat) const {
  const auto& host = host_for<LanguageHost>(*roster_, model, kGenerating);
  return preparing([&] { return host.count_tokens(chat); });
}

Passage Service::passage(std::string_view model, std::string_view text,
                         std::span<const ChatMedia> media) const {
  const auto& host = host_for<LanguageHost>(*roster_, model, kGenerating);
  return preparing([&] { return host.passage(text, media); });
}

GenerationJob Service::generate(const GenerationRequest& request) {
  const auto& host = host_for<LanguageHost>(*roster_, request.model, kGenerating);
  return preparing([&] { return host.generate(request); });
}

TranscriptionJob Service::transcribe(const TranscriptionRequest& request) {
  const auto& host = host_for<LanguageHost>(*roster_, request.model, kHearing);
  return preparing([&] { return host.transcribe(request); });
}

EmbeddingJob Service::embed(const EmbeddingRequest& request) {
  const auto& host = host_for<EncoderHost>(*roster_, request.model, kEmbedding);
  return preparing([&] { return host.embed(request); });
}

RerankJob Service::rerank(const RerankRequest& request) {
  const auto& host = host_for<EncoderHost>(*roster_, request.model, kReranking);
  return preparing([&] { return host.rerank(request); });
}

PaintingJob Service::paint(const PaintingRequest& request) {
  const auto& host = host_for<PictureHost>(*roster_, request.model, kPainting);
  return preparing([&] { return host.paint(request); });
}

void Service::drain() {
  draining_ = true;
  for (const Roster::Entry& entry : roster_->entries()) entry.desk->drain();
}

bool Service::wait_until_idle(std::chrono::milliseconds patience) const {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  return std::ranges::all_of(roster_->entries(), [&](const Roster::Entry& entry) {
    return entry.desk->wait_until_idle(deadline);
  });
}

}  // namespace quern
