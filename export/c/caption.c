/* Captions mono 16-bit little-endian PCM from stdin, at the model's rate, or detects its events. See docs/apps.md. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "litert.h"

#define USAGE "usage: caption [-s auto|brief|normal|detailed|NATS] [-w | -d all|SOURCE[:THRESHOLD],... [-c SECONDS]] " \
              "MODEL.tflite < PCM"
#define CHECK(call) ((call) ? exit_with_error("LiteRT cannot run this model: %s failed", #call) : (void)0)
#define MIN_SEGMENT_SECONDS 0.001

enum { MAX_TENSORS = 16, LEVEL_COUNT = 3, MAX_COOLDOWN_SECONDS = 7 * 24 * 3600 };
enum { QUIET, SOUNDING, ENDED, CONTINUES }; /* the `event` of `listen` */
enum { NO_EVENT, START_EVENT, END_EVENT };  /* the `event` of `detect` */
enum { DEFAULT_THRESHOLD, DISABLED_THRESHOLD };

typedef struct { const char *begin, *end; } ByteRange;
typedef struct { size_t count; const char *names[MAX_TENSORS]; Buffer buffers[MAX_TENSORS]; } TensorList;
typedef struct { CompiledModel model; size_t index; TensorList inputs, outputs; } SignatureRunner;
typedef struct {
    SignatureRunner listen, describe;
    float specificity; /* in nats, or 0 for `auto` */
    double sample_rate;
    size_t sample_count;        /* read from stdin so far */
    double block_end, duration; /* the end of the last block with and without its padding, in seconds */
} Captioner;
typedef struct {
    Captioner *captioner;
    float levels[LEVEL_COUNT]; /* in nats */
    char *last_text;           /* the previous caption of the current sound, or NULL */
    double last_end;           /* of the previous segment, in seconds */
    bool has_repeats;          /* the segments from repeat_start to last_end repeat last_text and are unprinted */
    double repeat_start;
    void *repeat_state;
    size_t state_bytes;
} Timeline;
typedef struct {
    char *name;
    char *text; /* the caption of the active event, or NULL */
} Source;
typedef struct { Captioner *captioner; SignatureRunner *detect; size_t source_count; Source *sources; } Detector;

static const char *const LEVEL_NAMES[LEVEL_COUNT] = {"brief", "normal", "detailed"};

/* Errors and output */

static _Noreturn void exit_with_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("caption: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    exit(1);
}

static void *check_allocation(void *memory) {
    if (!memory) exit_with_error("out of memory");
    return memory;
}

static void flush_stdout(void) {
    if (fflush(stdout)) exit_with_error("cannot write to stdout: %s", strerror(errno));
}

/* The model file's metadata */

static ByteRange map_file(const char *path) {
    struct stat status;
    int descriptor = open(path, O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &status)) exit_with_error("%s: %s", path, strerror(errno));
    const char *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (bytes == MAP_FAILED) exit_with_error("%s is not a model file", path);
    close(descriptor);
    return (ByteRange){bytes, bytes + status.st_size};
}

/* Returns the end of `file` from its metadata.json, or else all of it. The zip is uncompressed. */
static ByteRange find_metadata(ByteRange file) {
    const char marker[] = "metadata.json{";
    for (size_t size = strlen(marker); size <= (size_t)(file.end - file.begin); size++)
        if (!memcmp(file.end - size, marker, strlen(marker))) return (ByteRange){file.end - size, file.end};
    return file;
}

/* Returns the position after the first `"key":` in `metadata`, or NULL. */
static const char *find_value(ByteRange metadata, const char *key) {
    char quoted_key[32];
    size_t length = snprintf(quoted_key, sizeof quoted_key, "\"%s\":", key);
    const char *match = memmem(metadata.begin, metadata.end - metadata.begin, quoted_key, length);
    return match ? match + length : NULL;
}

static double read_number(ByteRange metadata, const char *key) {
    char digits[32] = "";
    const char *value = find_value(metadata, key);
    if (!value || (size_t)(metadata.end - value) < sizeof digits)
        exit_with_error("not an audiocaption-tf model: its metadata has no %s", key);
    return atof(memcpy(digits, value, sizeof digits - 1));
}

/* Writes `code_point` as UTF-8, and returns the position after it. */
static char *write_utf8(char *output, unsigned code_point) {
    int continuation_count = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
    *output++ = "\x00\xc0\xe0\xf0"[continuation_count] | code_point >> 6 * continuation_count;
    while (continuation_count--) *output++ = 0x80 | (code_point >> 6 * continuation_count & 0x3f);
    return output;
}

/* Decodes the next JSON string of `json`, which has no control characters, and advances `json` past it.
 * Returns NULL if there is none. The caller frees the result. */
static char *read_string(ByteRange *json) {
    const char *opening = memchr(json->begin, '"', json->end - json->begin);
    if (!opening) return NULL;
    size_t length = 0, max_length = json->end - opening - 1;
    while (length < max_length && opening[1 + length] != '"') length += opening[1 + length] == '\\' ? 2 : 1;
    if (length >= max_length) return NULL;
    json->begin = opening + length + 2;
    char *text = check_allocation(strndup(opening + 1, length)), *output = text;
    for (const char *input = text; *input;) {
        unsigned unit, low_surrogate;
        int escape_length;
        if (sscanf(input, "\\u%4x%n", &unit, &escape_length) == 1) {
            if (unit >> 10 == 0xd800 >> 10 && sscanf(input, "\\u%*4x\\u%4x%n", &low_surrogate, &escape_length) == 1)
                unit = 0x10000 + ((unit & 0x3ff) << 10 | (low_surrogate & 0x3ff));
            output = write_utf8(output, unit);
            input += escape_length;
        } else {
            input += input[0] == '\\' && input[1];
            *output++ = *input++;
        }
    }
    *output = '\0';
    return text;
}

/* Returns the first `count` entries of the metadata's `sources`. The caller frees the array and the names. */
static Source *read_sources(ByteRange metadata, size_t count) {
    Source *sources = check_allocation(calloc(count, sizeof *sources));
    ByteRange json = {find_value(metadata, "sources"), metadata.end};
    for (size_t i = 0; i < count; i++)
        if (!json.begin || !(sources[i].name = read_string(&json)))
            exit_with_error("the model's metadata has fewer than %zu sources", count);
    return sources;
}

/* Signatures */

static TensorList allocate_tensors(Environment environment, const SignatureRunner *runner, Signature signature,
                                   bool is_input) {
    TensorList tensors;
    CHECK((is_input ? LiteRtGetNumSignatureInputs : LiteRtGetNumSignatureOutputs)(signature, &tensors.count));
    if (tensors.count > MAX_TENSORS) exit_with_error("the model has more than %d tensors in a signature", MAX_TENSORS);
    for (size_t i = 0; i < tensors.count; i++) {
        Tensor tensor;
        TensorType type;
        Requirements requirements;
        if (is_input) {
            CHECK(LiteRtGetSignatureInputName(signature, i, &tensors.names[i]));
            CHECK(LiteRtGetSignatureInputTensorByIndex(signature, i, &tensor));
            CHECK(LiteRtGetCompiledModelInputBufferRequirements(runner->model, runner->index, i, &requirements));
        } else {
            CHECK(LiteRtGetSignatureOutputName(signature, i, &tensors.names[i]));
            CHECK(LiteRtGetSignatureOutputTensorByIndex(signature, i, &tensor));
            CHECK(LiteRtGetCompiledModelOutputBufferRequirements(runner->model, runner->index, i, &requirements));
        }
        CHECK(LiteRtGetRankedTensorType(tensor, &type));
        CHECK(LiteRtCreateManagedTensorBufferFromRequirements(environment, &type, requirements, &tensors.buffers[i]));
    }
    return tensors;
}

static SignatureRunner open_signature(Environment environment, Model model, CompiledModel compiled_model,
                                      const char *name) {
    SignatureRunner runner = {.model = compiled_model};
    for (Signature signature; !LiteRtGetModelSignature(model, runner.index, &signature); runner.index++) {
        const char *key;
        CHECK(LiteRtGetSignatureKey(signature, &key));
        if (strcmp(key, name)) continue;
        runner.inputs = allocate_tensors(environment, &runner, signature, true);
        runner.outputs = allocate_tensors(environment, &runner, signature, false);
        return runner;
    }
    exit_with_error("the model has no signature named %s", name);
}

static void close_signature(const SignatureRunner *runner) {
    for (size_t i = 0; i < runner->inputs.count; i++) LiteRtDestroyTensorBuffer(runner->inputs.buffers[i]);
    for (size_t i = 0; i < runner->outputs.count; i++) LiteRtDestroyTensorBuffer(runner->outputs.buffers[i]);
}

static void run_signature(SignatureRunner *runner) {
    CHECK(LiteRtRunCompiledModel(runner->model, runner->index, runner->inputs.count, runner->inputs.buffers,
                                 runner->outputs.count, runner->outputs.buffers));
}

/* Returns the data of the tensor `name`, and stores its size in `byte_count` unless that is NULL. */
static void *get_tensor_data(const TensorList *tensors, const char *name, size_t *byte_count) {
    for (size_t i = 0; i < tensors->count; i++) {
        if (strcmp(tensors->names[i], name)) continue;
        void *data;
        CHECK(LiteRtGetTensorBufferHostMemory(tensors->buffers[i], &data));
        if (byte_count) CHECK(LiteRtGetTensorBufferPackedSize(tensors->buffers[i], byte_count));
        return data;
    }
    exit_with_error("the model has no tensor named %s", name);
}

static void clear_input(const SignatureRunner *runner, const char *name) {
    size_t byte_count;
    void *data = get_tensor_data(&runner->inputs, name, &byte_count);
    memset(data, 0, byte_count);
}

/* Copies the output `source_name` of `source` to the input `target_name` of `target`. */
static void copy_state(const SignatureRunner *target, const char *target_name, const SignatureRunner *source,
                       const char *source_name) {
    size_t target_bytes, source_bytes;
    void *target_data = get_tensor_data(&target->inputs, target_name, &target_bytes);
    const void *source_data = get_tensor_data(&source->outputs, source_name, &source_bytes);
    if (target_bytes != source_bytes)
        exit_with_error("the output %s and the input %s differ in size", source_name, target_name);
    memcpy(target_data, source_data, target_bytes);
}

/* Encoding and decoding */

/* Runs `listen` on the next block of stdin, padded with zeros. Returns false at the end of the input. */
static bool encode_next_block(Captioner *captioner) {
    size_t audio_bytes;
    float *audio = get_tensor_data(&captioner->listen.inputs, "audio", &audio_bytes);
    size_t block_size = audio_bytes / sizeof *audio;
    uint8_t pcm[2 * block_size];
    size_t read_count = fread(pcm, 2, block_size, stdin);
    if (ferror(stdin)) exit_with_error("cannot read stdin: %s", strerror(errno));
    if (!captioner->sample_count) {
        if (!read_count) exit_with_error("stdin has no audio");
        const char *magic_numbers[] = {"RIFF", "OggS", "fLaC", "FORM", "ID3\3", "ID3\4"};
        for (size_t i = 0; read_count >= 2 && i < sizeof magic_numbers / sizeof *magic_numbers; i++)
            if (!memcmp(pcm, magic_numbers[i], 4))
                exit_with_error("stdin is an audio file, not raw PCM: pipe it through ffmpeg or sox");
    }
    if (!read_count) return false;
    for (size_t i = 0; i < block_size; i++)
        audio[i] = i < read_count ? (int16_t)(pcm[2 * i] | pcm[2 * i + 1] << 8) / 32768.f : 0;
    run_signature(&captioner->listen);
    captioner->block_end = (captioner->sample_count + block_size) / captioner->sample_rate;
    captioner->sample_count += read_count;
    captioner->duration = captioner->sample_count / captioner->sample_rate;
    return true;
}

static const void *get_listen_output(const Captioner *captioner, const char *name) {
    return get_tensor_data(&captioner->listen.outputs, name, NULL);
}

/* Returns the caption of `state` at `specificity`, in nats. The caller frees it. */
static char *describe_state(Captioner *captioner, const void *state, float specificity) {
    SignatureRunner *describe = &captioner->describe;
    size_t state_bytes;
    void *state_input = get_tensor_data(&describe->inputs, "state", &state_bytes);
    memcpy(state_input, state, state_bytes);
    *(float *)get_tensor_data(&describe->inputs, "specificity", NULL) = specificity;
    run_signature(describe);
    const int32_t *length = get_tensor_data(&describe->outputs, "length", NULL);
    return check_allocation(strndup(get_tensor_data(&describe->outputs, "text", NULL), *length));
}

/* Returns the caption of the last output `state` of `listen`. The caller frees it. */
static char *describe_last_block(Captioner *captioner) {
    return describe_state(captioner, get_listen_output(captioner, "state"), captioner->specificity);
}

/* Captions */

static void print_caption(double start, double end, const char *text) {
    printf("%.2f\t%.2f\t%s\n", start, end, text);
    flush_stdout();
}

static void caption_clip(Captioner *captioner) {
    while (encode_next_block(captioner)) copy_state(&captioner->listen, "state", &captioner->listen, "state");
    char *text = describe_last_block(captioner);
    print_caption(0, captioner->duration, text);
    free(text);
}

/* Prints the pending repeats as one caption. At `auto`, it uses the first level whose text differs. */
static void flush_repeats(Timeline *timeline) {
    if (!timeline->has_repeats) return;
    float specificity = timeline->captioner->specificity;
    char *text = NULL;
    for (size_t i = 0; i < LEVEL_COUNT && (!text || (!specificity && !strcmp(text, timeline->last_text))); i++) {
        free(text);
        text = describe_state(timeline->captioner, timeline->repeat_state,
                              specificity ? specificity : timeline->levels[i]);
    }
    print_caption(timeline->repeat_start, timeline->last_end, text);
    free(text);
    timeline->has_repeats = false;
}

/* Prints the caption of the last block's segment, or defers it if it repeats the previous one of the same sound. */
static void add_segment(Timeline *timeline) {
    Captioner *captioner = timeline->captioner;
    const float *span = get_listen_output(captioner, "span");
    double start = fmax(captioner->block_end - span[0], timeline->last_end);
    double end = fmin(captioner->block_end - span[1], captioner->duration);
    if (end - start < MIN_SEGMENT_SECONDS) return;
    char *text = describe_last_block(captioner);
    if (timeline->last_text && !strcmp(text, timeline->last_text)) {
        if (!timeline->has_repeats) timeline->repeat_start = start;
        memcpy(timeline->repeat_state, get_listen_output(captioner, "state"), timeline->state_bytes);
        timeline->has_repeats = true;
    } else {
        flush_repeats(timeline);
        print_caption(start, end, text);
    }
    free(timeline->last_text);
    timeline->last_text = text;
    timeline->last_end = end;
}

static void end_sound(Timeline *timeline) {
    flush_repeats(timeline);
    free(timeline->last_text);
    timeline->last_text = NULL;
}

static void caption_segments(Captioner *captioner, ByteRange metadata) {
    Timeline timeline = {.captioner = captioner};
    for (size_t i = 0; i < LEVEL_COUNT; i++) timeline.levels[i] = read_number(metadata, LEVEL_NAMES[i]);
    get_tensor_data(&captioner->listen.outputs, "state", &timeline.state_bytes);
    timeline.repeat_state = check_allocation(malloc(timeline.state_bytes));
    const int32_t *event = get_listen_output(captioner, "event");
    while (encode_next_block(captioner)) {
        copy_state(&captioner->listen, "state", &captioner->listen, "stream_state");
        if (*event >= ENDED) add_segment(&timeline);
        if (*event == QUIET || *event == ENDED) end_sound(&timeline);
    }
    if (*event == SOUNDING) add_segment(&timeline);
    end_sound(&timeline);
    free(timeline.repeat_state);
}

/* Events */

/* Returns the index of the source `name`, ignoring ASCII case, or `source_count` if there is none. */
static size_t find_source(const Detector *detector, const char *name) {
    size_t index = 0;
    while (index < detector->source_count && strcasecmp(detector->sources[index].name, name)) index++;
    return index;
}

/* Fills `thresholds` from `selection`, the argument of -d, which it modifies. */
static void parse_sources(const Detector *detector, char *selection, float *thresholds) {
    bool selects_all = !strcasecmp(selection, "all");
    for (size_t i = 0; i < detector->source_count; i++)
        thresholds[i] = selects_all ? DEFAULT_THRESHOLD : DISABLED_THRESHOLD;
    for (char *name; !selects_all && (name = strsep(&selection, ","));) {
        name += strspn(name, " ");
        float threshold = DEFAULT_THRESHOLD;
        char *colon = strrchr(name, ':'), *suffix;
        if (colon && find_source(detector, name) == detector->source_count) { /* a label may contain a colon */
            *colon = '\0';
            threshold = strtof(colon + 1, &suffix);
            if (*suffix || !(threshold > 0 && threshold < 1))
                exit_with_error("the threshold of %s must be above 0 and below 1, not %s", name, colon + 1);
        }
        size_t index = find_source(detector, name);
        if (index == detector->source_count) exit_with_error("there is no source \"%s\" in the model's metadata", name);
        thresholds[index] = threshold;
    }
}

/* Runs `detect` on the last output of `listen`, feeds the states back, and prints the events. */
static void print_events(const Detector *detector, double block_end) {
    Captioner *captioner = detector->captioner;
    SignatureRunner *detect = detector->detect;
    copy_state(detect, "state", &captioner->listen, "state");
    run_signature(detect);
    copy_state(&captioner->listen, "state", detect, "state");
    copy_state(detect, "detector_state", detect, "detector_state");
    const int32_t *events = get_tensor_data(&detect->outputs, "event", NULL);
    const float *scores = get_tensor_data(&detect->outputs, "score", NULL);
    const float *ages = get_tensor_data(&detect->outputs, "age", NULL);
    for (size_t i = 0; i < detector->source_count; i++) {
        if (events[i] == NO_EVENT) continue;
        Source *source = &detector->sources[i];
        if (events[i] == START_EVENT) source->text = describe_last_block(captioner);
        printf("%.2f\t%s\t%s\t%.3f\t%s\n", fmin(fmax(block_end - ages[i], 0), captioner->duration),
               events[i] == START_EVENT ? "start" : "end", source->name, scores[i], source->text);
        flush_stdout();
        if (events[i] == END_EVENT) free(source->text);
    }
}

static void detect_events(Captioner *captioner, SignatureRunner *detect, ByteRange metadata, char *selection,
                          float cooldown_seconds) {
    size_t threshold_bytes;
    float *thresholds = get_tensor_data(&detect->inputs, "thresholds", &threshold_bytes);
    size_t source_count = threshold_bytes / sizeof *thresholds;
    Detector detector = {captioner, detect, source_count, read_sources(metadata, source_count)};
    parse_sources(&detector, selection, thresholds);
    *(float *)get_tensor_data(&detect->inputs, "cooldown", NULL) = cooldown_seconds;
    clear_input(detect, "detector_state");
    while (encode_next_block(captioner)) print_events(&detector, captioner->block_end);

    for (size_t i = 0; i < source_count; i++) thresholds[i] = DISABLED_THRESHOLD; /* ends every active event */
    print_events(&detector, captioner->block_end + read_number(metadata, "block_size") / captioner->sample_rate);
    for (size_t i = 0; i < source_count; i++) free(detector.sources[i].name);
    free(detector.sources);
}

/* The command line */

static float parse_specificity(ByteRange metadata, const char *text) {
    if (!strcasecmp(text, "auto")) return 0;
    for (size_t i = 0; i < LEVEL_COUNT; i++)
        if (!strcasecmp(text, LEVEL_NAMES[i])) return read_number(metadata, LEVEL_NAMES[i]);
    char *suffix;
    float nats = strtof(text, &suffix);
    if (*suffix || !isfinite(nats) || nats <= 0)
        exit_with_error("-s must be auto, brief, normal, detailed or a number above 0, not %s", text);
    return nats;
}

static float parse_cooldown(const char *text) {
    char *suffix;
    float seconds = strtof(text, &suffix);
    if (suffix == text || *suffix || !(seconds >= 0 && seconds <= MAX_COOLDOWN_SECONDS))
        exit_with_error("-c must be from 0 to %d seconds, not %s", MAX_COOLDOWN_SECONDS, text);
    return seconds;
}

int main(int argc, char **argv) {
    bool is_single_clip = false;
    const char *specificity = "auto", *cooldown = NULL;
    char *selection = NULL;
    for (int option; (option = getopt(argc, argv, ":ws:d:c:")) != -1;) {
        if (option == 'w') is_single_clip = true;
        else if (option == 's') specificity = optarg;
        else if (option == 'd') selection = optarg;
        else if (option == 'c') cooldown = optarg;
        else exit_with_error(USAGE);
    }
    if (optind != argc - 1 || (selection ? is_single_clip : cooldown != NULL)) exit_with_error(USAGE);
    ByteRange file = map_file(argv[optind]), metadata = find_metadata(file);
    double format_version = read_number(metadata, "format_version");
    if (format_version != 1) exit_with_error("the model's format_version is %g; expected 1", format_version);
    if (selection && !find_value(metadata, "detector_state_size"))
        exit_with_error("the model has no event detector: it was trained from scratch, or exported before 0.3.0");
    Captioner captioner = {.specificity = parse_specificity(metadata, specificity),
                           .sample_rate = read_number(metadata, "sample_rate")};

    Environment environment;
    Model model;
    Options options;
    CompiledModel compiled_model;
    CHECK(LiteRtCreateEnvironment(1, &(EnvironmentOption){TAG_LOG_LEVEL, {TYPE_INTEGER, LOG_ERRORS}}, &environment));
    CHECK(LiteRtCreateModelFromBuffer(environment, file.begin, file.end - file.begin, &model));
    CHECK(LiteRtCreateOptions(&options));
    CHECK(LiteRtSetOptionsHardwareAccelerators(options, ACCELERATOR_CPU));
    CHECK(LiteRtCreateCompiledModel(environment, model, options, &compiled_model));
    captioner.listen = open_signature(environment, model, compiled_model, "listen");
    captioner.describe = open_signature(environment, model, compiled_model, "describe");
    clear_input(&captioner.listen, "state");

    if (selection) {
        SignatureRunner detect = open_signature(environment, model, compiled_model, "detect");
        detect_events(&captioner, &detect, metadata, selection, cooldown ? parse_cooldown(cooldown) : 0);
        close_signature(&detect);
    } else if (is_single_clip) {
        caption_clip(&captioner);
    } else {
        caption_segments(&captioner, metadata);
    }

    close_signature(&captioner.listen);
    close_signature(&captioner.describe);
    LiteRtDestroyCompiledModel(compiled_model);
    LiteRtDestroyOptions(options);
    LiteRtDestroyModel(model);
    LiteRtDestroyEnvironment(environment);
    return 0;
}
