/* quern's C API. docs/c-api.md is its manual.
 *
 * - A call that fails leaves its outputs alone, and `quern_last_error` says why it failed.
 * - Handles are counted references. Whoever is given one must release it, in any order.
 * - A struct that starts with `size` may grow in later releases. Set `size` to its sizeof, and
 *   every field that you have no use for to zero, which always means the default.
 * - Text is UTF-8. Nothing that is passed in is used after the call returns.
 */
#ifndef QUERN_QUERN_H
#define QUERN_QUERN_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add values to any enum. */
typedef enum quern_status {
  QUERN_OK = 0,
  QUERN_INVALID_ARGUMENT = 1, /* it can never be right */
  QUERN_BAD_INPUT = 2,        /* a damaged or contradictory file or request */
  QUERN_UNSUPPORTED = 3,      /* well formed, but this model, build or system cannot do it */
  QUERN_INVALID_STATE = 4,    /* it could be right at another time */
  QUERN_IO_ERROR = 5,
  QUERN_OUT_OF_MEMORY = 6,
  QUERN_OUT_OF_RESOURCES = 7, /* too many jobs are waiting */
  QUERN_CONTEXT_OVERFLOW = 8,
  QUERN_CANCELLED = 9,
  QUERN_DEVICE_ERROR = 10, /* the driver or the GPU failed, and the model is of no more use */
  QUERN_INTERNAL_ERROR = 11
} quern_status;

/* One line about this thread's last failed call. It lasts until the next one fails. */
const char* quern_last_error(void);
/* As in "0.1.0". */
const char* quern_version(void);

typedef struct quern_model quern_model;
typedef struct quern_tokenizer quern_tokenizer;
typedef struct quern_sampler quern_sampler;
typedef struct quern_context quern_context;
typedef struct quern_job quern_job;

/* These cannot fail, and do nothing with NULL. */
void quern_model_retain(quern_model* model);
void quern_model_release(quern_model* model);
void quern_tokenizer_retain(quern_tokenizer* tokenizer);
void quern_tokenizer_release(quern_tokenizer* tokenizer);
void quern_sampler_retain(quern_sampler* sampler);
void quern_sampler_release(quern_sampler* sampler);
void quern_context_retain(quern_context* context);
void quern_context_release(quern_context* context);
void quern_job_retain(quern_job* job);
void quern_job_release(quern_job* job); /* the last release cancels it */

typedef int32_t quern_token;

/* Those that quern gives out are followed by a zero byte. */
typedef struct quern_string {
  const char* data;
  size_t length;
} quern_string;

static inline quern_string quern_str(const char* text) {
  quern_string whole = {text, strlen(text)};
  return whole;
}

/* ---- Models. Any number of threads may use one at once. ---- */

/* Hears of a download or of loading, on one thread at a time. Returning non-zero cancels it. */
typedef int (*quern_progress)(void* user_data, const char* what, int64_t done, int64_t total);

enum { QUERN_DETERMINISTIC = 1, QUERN_LOCK_WEIGHTS = 2 };

typedef struct quern_model_options {
  size_t size;
  const char* device;   /* "auto", "cpu", "cuda", "vulkan", "vulkan:N" or "reference" */
  const char* quantize; /* "q8" or "q4" packs float weights as they load */
  const char* cache;    /* "bf16" or "q8" */
  int64_t memory;       /* the most bytes of the device's memory to take */
  int32_t threads;      /* by default, every core */
  int32_t context;      /* tokens in a sequence; by default as many as fit, up to the model's own */
  int32_t streams;      /* sequences that share a step, 16 by default; any more wait their turn */
  uint32_t flags;
  quern_progress progress;
  void* user_data;
} quern_model_options;

/* `name` is a folder, a file or a hub name, which is downloaded if need be. `options` may be NULL,
 * here and in all other calls. */
quern_status quern_model_open(const char* name, const quern_model_options* options,
                              quern_model** model);

enum {
  QUERN_GENERATES = 1,
  QUERN_CHATS = 2,
  QUERN_SEES = 4,
  QUERN_HEARS = 8,
  QUERN_EMBEDS = 16,
  QUERN_RERANKS = 32,
  QUERN_DRAWS = 64
};

/* Its strings last as long as the model. */
typedef struct quern_model_info {
  size_t size;
  const char* family;
  const char* device; /* for people: "cuda (NVIDIA H100 80GB HBM3)" */
  const char* notes;  /* what users should know, a line each; often empty */
  int64_t memory;     /* bytes of the device's memory */
  uint32_t abilities;
  int32_t context;    /* the most tokens in a sequence or an input */
  int32_t vocabulary; /* the length of its logits */
  int32_t dimensions; /* the length of its vectors */
} quern_model_info;

quern_status quern_model_describe(const quern_model* model, quern_model_info* info);
quern_status quern_model_tokenizer(quern_model* model, quern_tokenizer** tokenizer);

/* ---- Tokenizers. Any number of threads may use one at once. ---- */

typedef struct quern_tokenizer_info {
  size_t size;
  int32_t tokens; /* ids run from 0 to one less than this */
  int32_t text_tokens;
  int32_t special_tokens;
  int32_t unused_tokens; /* ids that stand for nothing */
} quern_tokenizer_info;

quern_status quern_tokenizer_describe(const quern_tokenizer* tokenizer, quern_tokenizer_info* info);

enum {
  QUERN_PARSE_SPECIAL = 1, /* a special token's spelling becomes that token, and not text */
  QUERN_ADD_SPECIAL = 2    /* adds what the vocabulary puts around a text, such as a BOS */
};

/* These two write as much as `capacity` allows, and give the whole count or length. */
quern_status quern_tokenizer_encode(const quern_tokenizer* tokenizer, quern_string text,
                                    uint32_t flags, quern_token* tokens, size_t capacity,
                                    size_t* count);
/* Joins the tokens' bytes, which may end inside a character. It adds no zero byte. */
quern_status quern_tokenizer_decode(const quern_tokenizer* tokenizer, const quern_token* tokens,
                                    size_t count, char* bytes, size_t capacity, size_t* length);
/* The special token that is spelled so, such as "<|return|>". */
quern_status quern_tokenizer_find(const quern_tokenizer* tokenizer, const char* spelling,
                                  quern_token* token);

/* ---- Samplers: settings for drawing tokens, which any threads and models may share. ---- */

enum {
  QUERN_TEMPERATURE = 1, /* 0 takes the likeliest token */
  QUERN_TOP_K = 2,
  QUERN_TOP_P = 3,
  QUERN_MIN_P = 4,
  QUERN_PRESENCE_PENALTY = 5,
  QUERN_FREQUENCY_PENALTY = 6,
  QUERN_REPETITION_PENALTY = 7
};

/* What is not set follows the model's own advice, as everything does where a sampler is NULL. */
quern_status quern_sampler_create(quern_sampler** sampler);
quern_status quern_sampler_set(quern_sampler* sampler, int32_t setting, double value);
/* Makes each draw a function of the seed, the position and the logits. */
quern_status quern_sampler_seed(quern_sampler* sampler, uint64_t seed);

/* ---- Pictures, sound and video. ---- */

enum { QUERN_IMAGE = 1, QUERN_AUDIO = 2, QUERN_VIDEO = 3 };

/* Give either `path` or `data`. The bytes are those of a file, unless a shape is given. */
typedef struct quern_media {
  size_t size;
  const char* path;
  const void* data;
  size_t length; /* in bytes */
  size_t offset; /* in a message: its place in the content, in bytes */
  int32_t kind;
  int32_t width; /* with `height`: the bytes are [height, width, RGB] */
  int32_t height;
  int32_t sample_rate; /* the bytes are floats from -1 to 1, in one channel */
} quern_media;

/* ---- Contexts: one sequence of tokens each, for one thread at a time. ---- */

typedef struct quern_context_options {
  size_t size;
  int32_t capacity;    /* in tokens; by default the model's context */
  int32_t step_tokens; /* the most to process in one step; by default what is fastest */
} quern_context_options;

quern_status quern_context_create(quern_model* model, const quern_context_options* options,
                                  quern_context** context);

typedef struct quern_context_info {
  size_t size;
  const quern_token* tokens; /* they last until the context changes */
  size_t count;
  size_t capacity;
  size_t reused; /* tokens that its last processing or sampling found in the cache */
} quern_context_info;

quern_status quern_context_describe(quern_context* context, quern_context_info* info);

/* Appending computes nothing. Text or media that start a context come after a BOS, if the model
 * wants one. `flags` may be QUERN_PARSE_SPECIAL. */
quern_status quern_context_append_text(quern_context* context, quern_string text, uint32_t flags);
quern_status quern_context_append_tokens(quern_context* context, const quern_token* tokens,
                                         size_t count);
quern_status quern_context_append_media(quern_context* context, const quern_media* media);

/* Runs the model on the tokens that the cache lacks. */
quern_status quern_context_process(quern_context* context);
/* Those that follow the last token, once it is processed. They last until the context changes. */
quern_status quern_context_logits(quern_context* context, const float** logits, size_t* count);
/* Processes what is pending, then draws and appends up to `most` tokens. It ends early when the
 * context is full or after a stop token, which sets `*stopped`. `stopped` may be NULL. */
quern_status quern_context_sample(quern_context* context, const quern_sampler* sampler, size_t most,
                                  quern_token* tokens, size_t* count, int* stopped);

/* Keep the first `count` tokens, or none. The cache keeps the rest, for appends that match it. */
quern_status quern_context_rewind(quern_context* context, size_t count);
quern_status quern_context_reset(quern_context* context);
/* Any thread may call this. It ends the processing or sampling that is under way, if any is. */
quern_status quern_context_cancel(quern_context* context);

/* ---- Jobs: whole requests, which run in the background and share the model's steps. ---- */

typedef struct quern_tool_call {
  quern_string id; /* what the message with its result refers to */
  quern_string name;
  quern_string arguments; /* a JSON object */
} quern_tool_call;

typedef struct quern_message {
  size_t size;
  const char* role; /* "system", "developer", "user", "assistant" or "tool" */
  quern_string content;
  const quern_media* media; /* by rising offset */
  size_t media_count;
  quern_string reasoning; /* this and the calls are an assistant's */
  const quern_tool_call* tool_calls;
  size_t tool_call_count;
  quern_string tool_call_id; /* a tool's */
} quern_message;

typedef struct quern_generate_options {
  size_t size;
  const quern_sampler* sampler;
  int64_t max_tokens;       /* by default, until the model stops or its context is full */
  const quern_string* stop; /* texts that end the answer, and are left out of it */
  size_t stop_count;
  const quern_media* media; /* for `quern_generate`: pictures go before the text, and sound after */
  size_t media_count;
  /* The rest are for `quern_chat`. */
  const char* reasoning;   /* "off", "low", "medium" or "high" */
  const char* tool_choice; /* "auto", "none" or "required" */
  quern_string tools;      /* a JSON list of functions, in OpenAI's form */
  quern_string schema;     /* a JSON schema that the answer must meet */
} quern_generate_options;

/* Continues a text as it is, with no template. Spellings of special tokens become those tokens. */
quern_status quern_generate(quern_model* model, quern_string prompt,
                            const quern_generate_options* options, quern_job** job);
/* Answers a conversation. Spellings of special tokens stay text. */
quern_status quern_chat(quern_model* model, const quern_message* messages, size_t count,
                        const quern_generate_options* options, quern_job** job);

/* A text, unless it has media. */
typedef struct quern_input {
  size_t size;
  quern_string text;
  const quern_media* media;
} quern_input;

typedef struct quern_embed_options {
  size_t size;
  const char* task;   /* picks one of the model's prompts, such as "query" */
  int32_t dimensions; /* keeps the leading numbers of each vector */
  int32_t truncate;   /* non-zero cuts a text that is too long, which is otherwise an error */
} quern_embed_options;

typedef struct quern_rerank_options {
  size_t size;
  int64_t truncate;
} quern_rerank_options;

enum { QUERN_MOST_INPUTS = 2048 }; /* in one call of these two */

quern_status quern_embed(quern_model* model, const quern_input* inputs, size_t count,
                         const quern_embed_options* options, quern_job** job);
quern_status quern_rerank(quern_model* model, quern_string query, const quern_string* documents,
                          size_t count, const quern_rerank_options* options, quern_job** job);

typedef struct quern_transcribe_options {
  size_t size;
  const char* language; /* its name in English, or a code such as "de" */
  quern_string hint;    /* words or spellings to expect */
} quern_transcribe_options;

quern_status quern_transcribe(quern_model* model, const quern_media* recording,
                              const quern_transcribe_options* options, quern_job** job);

typedef struct quern_draw_options {
  size_t size;
  const uint64_t* seed;  /* by default a random one */
  const float* guidance; /* 0 is off; by default the model's own */
  quern_string negative_prompt;
  int32_t width; /* with `height`, in multiples of 16; by default 1024 */
  int32_t height;
  int64_t steps;
} quern_draw_options;

quern_status quern_draw(quern_model* model, quern_string prompt, const quern_draw_options* options,
                        quern_job** job);

/* Skip any kind that you do not know. */
enum {
  QUERN_EVENT_NONE = 0, /* the time ran out */
  QUERN_EVENT_END = 1,  /* the result is ready; every later event is this one too */
  QUERN_EVENT_TEXT = 2,
  QUERN_EVENT_REASONING = 3,
  QUERN_EVENT_STEP = 4 /* of a picture */
};

typedef struct quern_event {
  size_t size;
  quern_string text; /* whole characters, which last until the job's next event */
  int64_t kind;
  int32_t step; /* from 1 to `steps` */
  int32_t steps;
} quern_event;

/* Waits up to `milliseconds`, or for ever if that is negative. One thread at a time may call it. A
 * job that fails gives the events that came before, and then its error. */
quern_status quern_job_next(quern_job* job, int32_t milliseconds, quern_event* event);
/* Any thread may call this. It takes effect within one step of the device, and never waits. */
quern_status quern_job_cancel(quern_job* job);

enum {
  QUERN_FINISH_STOP = 1,
  QUERN_FINISH_LENGTH = 2,
  QUERN_FINISH_CONTEXT_FULL = 3,
  QUERN_FINISH_TOOL_CALLS = 4
};

/* All that it points to lasts as long as the job. What does not apply is zero or empty. */
typedef struct quern_result {
  size_t size;
  quern_string text; /* an answer or a transcript */
  quern_string reasoning;
  const quern_tool_call* tool_calls;
  size_t tool_call_count;
  const quern_token* tokens; /* those that were generated, a stop token included */
  size_t token_count;
  int64_t finish;
  int64_t prompt_tokens;
  int64_t cached_tokens;
  const float* values; /* [rows, columns]: a unit vector for each input, or a document's score */
  size_t rows;
  size_t columns;
  const uint8_t* pixels; /* [height, width, RGB] */
  int32_t width;
  int32_t height;
  quern_string png; /* the same picture as a file, with its settings */
  uint64_t seed;    /* of a picture */
} quern_result;

/* Waits for the job's end. Its events need not be read. */
quern_status quern_job_result(quern_job* job, quern_result* result);

#ifdef __cplusplus
}
#endif

#endif
