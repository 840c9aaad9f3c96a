#include "server/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <limits>
#include <utility>

#include "base/resident_memory.h"

namespace quern {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;
using prometheus::MetricType;

// A family's type picks which of the two is written.
ClientMetric sample_of(double value) {
  ClientMetric sample;
  sample.counter.value = sample.gauge.value = value;
  return sample;
}

ClientMetric sample_of(const Histogram& histogram) {
  ClientMetric sample;
  sample.histogram.sample_count = histogram.count;
  sample.histogram.sample_sum = histogram.sum;
  uint64_t so_far = 0;
  for (size_t bucket = 0; bucket < histogram.counts.size(); ++bucket) {
    so_far += histogram.counts[bucket];
    const bool is_last = bucket == Histogram::kBounds.size();
    sample.histogram.bucket.push_back(
        {so_far, is_last ? std::numeric_limits<double>::infinity() : Histogram::kBounds[bucket]});
  }
  return sample;
}

void add_model_families(std::vector<MetricFamily>& families,
                        const std::vector<ModelStatus>& models) {
  const auto add = [&](MetricType type, const char* name, const char* help, auto read) {
    MetricFamily family{std::string("quern_") + name, help, type};
    for (const ModelStatus& model : models) {
      family.metric.push_back(sample_of(read(model)));
      family.metric.back().label = {{"model", model.name}};
    }
    families.push_back(std::move(family));
  };
  const auto statistic = [](auto field) {
    return [field](const ModelStatus& model) { return model.statistics.*field; };
  };
  using enum MetricType;
  using S = ModelStatistics;
  add(Counter, "cancellations_total", "Jobs cancelled before their end",
      statistic(&S::cancellations));
  add(Counter, "failures_total", "Jobs that failed once started", statistic(&S::failures));
  add(Counter, "preemptions_total", "Replies set aside for want of pages",
      statistic(&S::preemptions));
  add(Counter, "prompt_tokens_total", "Tokens of prompts, the cached included",
      statistic(&S::prompt_tokens));
  add(Counter, "cached_tokens_total", "Tokens of prompts that were found in the cache",
      statistic(&S::cached_tokens));
  add(Counter, "generated_tokens_total", "Tokens generated", statistic(&S::generated_tokens));
  add(Counter, "pictures_total", "Pictures generated", statistic(&S::pictures));
  add(Counter, "device_seconds_total", "Time on the device", statistic(&S::device_seconds));
  add(Gauge, "ready", "1 if the model serves",
      [](const ModelStatus& model) { return model.state == ModelState::ready; });
  add(Gauge, "running", "Jobs in progress", statistic(&S::running));
  add(Gauge, "queued", "Jobs that wait", statistic(&S::queued));
  add(Gauge, "memory_bytes", "Device memory for weights, cache and working space",
      [](const ModelStatus& model) { return model.footprint.total(); });
  add(Gauge, "cache_bytes", "Size of the cache",
      [](const ModelStatus& model) { return model.footprint.cache; });
  add(Gauge, "cache_pages", "Pages of the cache", statistic(&S::pages));
  add(Gauge, "cache_used_pages", "Pages held by replies in progress", statistic(&S::pages_in_use));
  add(Gauge, "cache_kept_pages", "Pages that only keep old prefixes", statistic(&S::pages_cached));
  add(Histogram, "queue_wait_seconds", "From a job's start until it runs",
      statistic(&S::queue_wait));
  add(Histogram, "first_token_seconds", "From a job's start to its first token",
      statistic(&S::first_token));
  add(Histogram, "per_token_seconds", "Between the tokens of a reply", statistic(&S::per_token));
  add(Histogram, "request_seconds", "From a job's start to its end", statistic(&S::whole_job));
}

}  // namespace

void Metrics::count(const http::Outcome& outcome) {
  const std::lock_guard lock(mutex_);
  ++requests_[{outcome.work ? outcome.work->model : "", outcome.route, outcome.status}];
}

std::string Metrics::text(const std::vector<ModelStatus>& models,
                          const MemoryStatus& memory) const {
  MetricFamily requests{"quern_requests_total", "HTTP requests answered", MetricType::Counter};
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [labels, count] : requests_) {
      const auto& [model, route, status] = labels;
      requests.metric.push_back(sample_of(count));
      requests.metric.back().label = {
          {"model", model}, {"route", route}, {"status", std::to_string(status)}};
    }
  }
  std::vector<MetricFamily> families = {std::move(requests),
                                        {"quern_memory_budget_bytes",
                                         "Device memory that all models may take",
                                         MetricType::Gauge,
                                         {sample_of(memory.budget)}},
                                        {"quern_host_memory_bytes",
                                         "Resident memory of the process",
                                         MetricType::Gauge,
                                         {sample_of(resident_host_memory())}}};
  add_model_families(families, models);
  return prometheus::TextSerializer().Serialize(families);
}

}  // namespace quern
